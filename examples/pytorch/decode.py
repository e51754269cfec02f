"""Times tensor-parallel decoding, which waits for two small allreduces in every layer.

torchrun --nproc-per-node 2 decode.py

The model has the shape of GPT-2 small, with random weights. The backends take turns, step by step.
"none" leaves out the allreduces, and so gives wrong results in the least time that any could take.
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, CONTEXT = 768, 12, 128


class Layer(nn.Module):
    """One rank's share of the attention heads, and of the feed-forward units."""

    def __init__(self, ranks: int) -> None:
        super().__init__()
        self.heads, share = HEADS // ranks, WIDTH // ranks
        self.project = nn.Linear(WIDTH, 3 * share, bias=False)
        self.mix = nn.Linear(share, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 4 * share, bias=False)
        self.down = nn.Linear(4 * share, WIDTH, bias=False)
        self.cache = nn.Buffer(torch.randn(2, 1, self.heads, CONTEXT, WIDTH // HEADS))

    def forward(self, state: Tensor, group: dist.ProcessGroup | None) -> Tensor:
        projected = self.project(functional.layer_norm(state, [WIDTH])).view(
            3, 1, self.heads, 1, -1
        )
        self.cache[:, :, :, -1:] = projected[1:]
        keys, values = self.cache.unbind()
        attended = functional.scaled_dot_product_attention(projected[0], keys, values)
        state = state + summed(self.mix(attended.reshape(1, -1)), group)
        hidden = functional.gelu(self.up(functional.layer_norm(state, [WIDTH])))
        return state + summed(self.down(hidden), group)


def summed(partial: Tensor, group: dist.ProcessGroup | None) -> Tensor:
    if group is not None:
        dist.all_reduce(partial, group=group)
    return partial


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["gloo", "ringsmith", "none"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("ringsmith")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if HEADS % ranks:
        parser.error(f"{HEADS} heads do not divide among {ranks} ranks")
    groups = {it: None if it == "none" else dist.new_group(backend=it) for it in arguments.backends}

    torch.manual_seed(rank)
    layers = [Layer(ranks).to(arguments.device) for _ in range(arguments.layers)]
    token = torch.linspace(-1, 1, WIDTH, device=arguments.device).view(1, -1)
    seconds: dict[str, list[float]] = {backend: [] for backend in groups}
    norms = {}
    for _ in range(arguments.steps):
        for backend, group in groups.items():
            dist.barrier()
            start, state = time.perf_counter(), token
            for layer in layers:
                state = layer(state, group)
            norms[backend] = state.norm().item()
            seconds[backend].append(time.perf_counter() - start)

    for backend, own in seconds.items():
        # A step ends when its slowest rank does.
        slowest = torch.tensor(own)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        if rank == 0:
            median = statistics.median(slowest.tolist())
            print(f"{backend:>10}: {median * 1e3:6.2f} ms a step, output norm {norms[backend]:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
