"""Trains a small network with DistributedDataParallel, and prints its loss and the time of a step.

torchrun --nproc-per-node 2 ddp.py
torchrun --nproc-per-node 2 ddp.py --backend gloo
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH, CLASSES, BATCH = 1024, 10, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="ringsmith")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group(arguments.backend)

    torch.manual_seed(0)
    teacher = torch.randn(WIDTH, CLASSES).to(arguments.device)
    hidden = [module for _ in range(3) for module in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    network = nn.Sequential(*hidden, nn.Linear(WIDTH, CLASSES)).to(arguments.device)
    model = DistributedDataParallel(network)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.3)

    torch.manual_seed(1 + dist.get_rank())
    rows = torch.randn(BATCH, WIDTH).to(arguments.device)
    labels = (rows @ teacher).argmax(1)
    losses, seconds = [], []
    for _ in range(arguments.steps):
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(rows), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)

    if dist.get_rank() == 0:
        print(
            f"{arguments.backend}: loss {losses[0]:.4f} to {losses[-1]:.4f}, "
            f"{statistics.median(seconds) * 1e3:.1f} ms a step"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
