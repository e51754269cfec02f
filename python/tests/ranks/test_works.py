"""Calls that are started now and waited for later, and what watches calls."""

import gc
import time
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

has_dispatcher = pytest.mark.skipif(torch.__version__ < "2.14", reason="no backend in Python")


def test_a_call_returns_before_its_peers_come_and_ends_unattended(rank, ranks, group):
    tensor = torch.ones(2, 100_000).t()
    if rank == 0:
        work = dist.all_reduce(tensor, async_op=True, group=group)
        assert not work.is_completed()
    dist.barrier()
    if rank != 0:
        dist.all_reduce(tensor, group=group)
    # Rank 0 is in another group's call while the others need it in this one's.
    dist.barrier()
    while rank == 0 and not work.is_completed():
        time.sleep(0.001)
    assert (tensor == ranks).all()
    assert rank != 0 or (work.is_success() and work.result()[0] is tensor)


def test_a_futures_callback_can_make_calls(ranks):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.02 * dist.get_rank())
    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait() == ranks**2


def test_a_futures_callback_can_wait_for_a_later_future(rank, ranks):
    time.sleep(0.1 * rank)
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    assert first.then(lambda it: it.value()[0] + second.wait()[0]).wait() == 2 * ranks


def test_a_dropped_work_keeps_its_tensor_only_until_it_ends(rank, group):
    tensor = torch.ones(1 << 20)
    is_alive = weakref.ref(tensor)
    if rank == 0:
        dist.all_reduce(tensor, async_op=True, group=group)
        del tensor
        gc.collect()
        assert is_alive() is not None
    dist.barrier()
    if rank != 0:
        dist.all_reduce(tensor, group=group)
        del tensor
    dist.barrier(group)
    assert is_alive() is None


def test_a_waited_future_keeps_no_tensor():
    tensor = torch.ones(1 << 20)
    is_alive = weakref.ref(tensor)
    time.sleep(0.02 * dist.get_rank())
    dist.all_reduce(tensor, async_op=True).get_future().wait()
    del tensor
    gc.disable()
    try:
        deadline = time.monotonic() + 10
        while is_alive() is not None and time.monotonic() < deadline:
            time.sleep(0.001)
        assert is_alive() is None
    finally:
        gc.enable()


@has_dispatcher
def test_dispatch_modes_and_the_profiler_see_calls(ranks):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(function.name())
            return function(*arguments, **keywords or {})

    seen, tensor = [], torch.ones(1)
    with Recorder():
        work = dist.all_reduce(tensor, async_op=True)
    assert work.wait() and work.is_completed() and "c10d::allreduce_" in seen
    with torch.profiler.profile() as profile:
        dist.all_reduce(tensor)
    assert "ringsmith:allreduce" in [event.name for event in profile.events()]
    assert tensor.item() == ranks**2


@has_dispatcher
def test_it_can_serve_one_device_beside_another_backend(ranks):
    group = dist.new_group(backend="cpu:ringsmith,cuda:gloo")
    assert group._get_backend(torch.device("cuda")).name() == "gloo"
    assert group._get_backend(torch.device("cpu")).name() == "ringsmith"
    gc.collect()
    dist.all_reduce(tensor := torch.ones(3), dist.ReduceOp.AVG, group=group)
    dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
    assert tensor.tolist() == [ranks] * 3
    dist.destroy_process_group(group)
