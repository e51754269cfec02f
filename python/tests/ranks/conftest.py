"""Every rank of a torchrun job runs these tests, which `test_torchrun.py` launches.

Nothing here imports `ringsmith` before the group is made, so PyTorch must find it by itself.
"""

import os
from contextlib import nullcontext
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="session", autouse=True)
def world():
    if os.environ.get("TEST_DEVICE") == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("ringsmith", timeout=timedelta(seconds=120))
    yield
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def device():
    """`TEST_DEVICE=cuda` puts the tests' tensors on a GPU."""
    device = torch.device(os.environ.get("TEST_DEVICE", "cpu"))
    with device if device.type == "cuda" else nullcontext():
        yield device


@pytest.fixture
def rank():
    return dist.get_rank()


@pytest.fixture
def ranks():
    return dist.get_world_size()


@pytest.fixture
def group():
    """One that the test may ruin."""
    group = dist.new_group(timeout=timedelta(seconds=60))
    yield group
    dist.barrier()
    if group in dist.distributed_c10d._world.pg_map:
        dist.destroy_process_group(group)
