"""Times `dist.all_reduce` on Ringsmith beside Gloo, from 8 B to 128 MiB of `float32`.

torchrun --nproc-per-node 2 all_reduce.py

In each round the contestants take turns at each size. A turn is the mean of a batch of calls on the
slowest rank. The table is that of the round whose mean speed-up is the median.
"""

import argparse
import statistics
import time

import ringsmith
import torch
import torch.distributed as dist

SIZES = [8 << 3 * step for step in range(9)]
SECONDS_A_TURN = 0.3


def slowest(value: float) -> float:
    tensor = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return tensor.item()


def time_calls(tensor: torch.Tensor, group: dist.ProcessGroup, calls: int) -> float:
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    return slowest((time.perf_counter() - start) / calls)


def take_turn(tensor: torch.Tensor, group: dist.ProcessGroup) -> float:
    dist.all_reduce(tensor.fill_(dist.get_rank() + 1), group=group)
    if not (tensor == sum(range(dist.get_world_size() + 1))).all():
        raise SystemExit(f"{dist.get_backend(group)} has given a wrong sum")
    # Zeros never overflow.
    estimate = time_calls(tensor.zero_(), group, 3)
    return time_calls(tensor, group, max(5, round(SECONDS_A_TURN / estimate)))


def label(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {['B', 'KiB', 'MiB'][power]}"


def speed_ups(rows: list[list[float]], column: int) -> list[float]:
    return [row[0] / row[column] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    dist.init_process_group("ringsmith")
    ours, gloo = dist.new_group(), dist.new_group(backend="gloo")
    assert isinstance(ours, dist.ProcessGroup) and isinstance(gloo, dist.ProcessGroup)
    ordinary, registered = torch.empty(SIZES[-1] // 4), ringsmith.empty(SIZES[-1] // 4, group=ours)
    contestants = [(ordinary, gloo), (ordinary, ours), (registered, ours)]
    rounds = [
        [[take_turn(tensor[: size // 4], group) for tensor, group in contestants] for size in SIZES]
        for _ in range(arguments.rounds)
    ]

    rounds.sort(key=lambda rows: statistics.geometric_mean(speed_ups(rows, 1)))
    median = rounds[len(rounds) // 2]
    if dist.get_rank() == 0:
        print(f"PyTorch {torch.__version__}, {dist.get_world_size()} processes\n")
        print("| Size | Gloo (µs) | Ringsmith (µs) | Speed-up | Registered (µs) | Speed-up |")
        print("|---|--:|--:|--:|--:|--:|")
        for size, (peer, *own) in zip(SIZES, median, strict=True):
            cells = " | ".join(f"{seconds * 1e6:,.1f} | {peer / seconds:.1f}x" for seconds in own)
            print(f"| {label(size)} | {peer * 1e6:,.0f} | {cells} |")
        for column, name in enumerate(["Ordinary", "Registered"], 1):
            means = [statistics.geometric_mean(speed_ups(rows, column)) for rows in rounds]
            print(
                f"\n{name}: {means[len(rounds) // 2]:.1f}x in the geometric mean "
                f"({min(means):.1f} to {max(means):.1f} over {len(rounds)} rounds), "
                f"and {min(speed_ups(median, column)):.1f}x at the worst size"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
