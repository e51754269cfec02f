"""The GPU bundle's case for PyTorch's own NCCL backend, with Ringsmith's library preloaded.

`TEST_DEVICE=cpu` runs it on Gloo, which tries only the script and the preloading.
"""

import ctypes
import os

import torch
import torch.distributed as dist
from torch.testing import assert_close

assert hasattr(ctypes.CDLL("libnccl.so.2"), "ringsmith_nccl_version"), "it is not preloaded"
if os.environ.get("TEST_DEVICE") == "cpu":
    device = torch.device("cpu")
    dist.init_process_group("gloo")
else:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    # With a device, a new group is a split.
    dist.init_process_group("nccl", device_id=device)
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
rows = torch.randn(ranks, 64, dtype=torch.float64).to(device)
network = torch.nn.Linear(64, 32, dtype=torch.float64, device=device)
(expected,) = torch.autograd.grad(network(rows).square().mean(), network.weight)
model = torch.nn.parallel.DistributedDataParallel(network)
for _ in range(3):
    model.zero_grad()
    model(rows[rank]).square().mean().backward()
    assert_close(network.weight.grad, expected)

ones = torch.ones(1000, device=device)
dist.all_reduce(ones, group=dist.new_group())
assert (ones == ranks).all()
if ranks > 1:
    ends = [(dist.isend, ones + rank, rank + 1), (dist.irecv, ones, rank - 1)]
    for work in dist.batch_isend_irecv([dist.P2POp(op, it, peer % ranks) for op, it, peer in ends]):
        work.wait()
    assert (ones == ranks + (rank - 1) % ranks).all()

dist.destroy_process_group()
print(f"rank {rank} has passed on {device.type}, under PyTorch {torch.__version__}")
