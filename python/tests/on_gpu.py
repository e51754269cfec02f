"""The GPU bundle's first case under PyTorch, for torchrun. It needs no pytest.

`TEST_DEVICE=cpu` runs it without a GPU.
"""

import os

import ringsmith
import torch
import torch.distributed as dist
from torch.testing import assert_close

device = torch.device(os.environ.get("TEST_DEVICE", "cuda"))
if device.type == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("ringsmith")
rank, ranks = dist.get_rank(), dist.get_world_size()

for tensor in (
    torch.empty(1000, device=device),
    torch.empty(500, 300, device=device).t(),
    ringsmith.empty(1 << 20, device=device),
):
    dist.all_reduce(tensor.fill_(1))
    dist.all_reduce(tensor, async_op=True).wait()
    assert (tensor == ranks**2).all()

received = torch.empty(1 << 20, device=device)
send = dist.isend(torch.full_like(received, rank), (rank + 1) % ranks)
dist.recv(received, (rank - 1) % ranks)
assert send.wait() and (received == (rank - 1) % ranks).all()

torch.manual_seed(0)
rows = torch.randn(ranks, 8, dtype=torch.float64).to(device)
network = torch.nn.Linear(8, 4, dtype=torch.float64, device=device)
(expected,) = torch.autograd.grad(network(rows).square().mean(), network.weight)
model = torch.nn.parallel.DistributedDataParallel(network)
model(rows[rank]).square().mean().backward()
assert_close(network.weight.grad, expected)

dist.destroy_process_group()
print(f"rank {rank} has passed on {device.type}, under PyTorch {torch.__version__}")
