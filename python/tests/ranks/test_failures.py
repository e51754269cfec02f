"""Mistakes raise PyTorch's exceptions, which name the rank at fault."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import DistBackendError

SOON = timedelta(seconds=0.5)


def freed(offset):
    tensor = torch.ones(4)[offset:]
    tensor.untyped_storage().resize_(0)
    return tensor


MISTAKES = {
    "but there are": lambda n: dist.all_gather([torch.ones(1)], torch.ones(1)),
    "its own in the input list": lambda n: dist.reduce_scatter(torch.ones(2), [torch.ones(1)] * n),
    "do not divide": lambda n: dist.all_to_all_single(torch.ones(n + 1), torch.ones(n + 1)),
    "does not split": lambda n: dist.all_to_all_single(torch.ones(n), torch.ones(n), [2] * n),
    "cannot be reduced": lambda n: dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND),
    "cannot reduce": lambda n: dist.all_reduce(torch.ones(1).to(torch.float8_e4m3fnuz)),
    "expanded": lambda n: dist.all_reduce(torch.ones(1).expand(3)),
    "storage is smaller": lambda n: dist.all_reduce(freed(1)),
    "is null": lambda n: dist.all_reduce(freed(0)),
    "no rank": lambda n: dist.broadcast(torch.ones(1), group_src=n),
    "cannot be negative": lambda n: dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, torch.ones(1), 0, tag=-1)]
    ),
    "negative": lambda n: dist.isend(torch.ones(1), 0, tag=-1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_of_all_ranks_leaves_the_group_usable(ranks, message):
    with pytest.raises(ValueError, match=message) as raised:
        MISTAKES[message](ranks)
    assert isinstance(raised.value, DistBackendError)
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == ranks


def test_a_mistake_of_one_rank_never_pairs_with_its_next_call(rank, ranks, group):
    outputs = [torch.ones(1) for _ in range(ranks)]
    if rank == 1:
        with pytest.raises(ValueError):
            dist.all_gather(outputs[1:], torch.ones(1), group)
    with pytest.raises(DistBackendError, match=r"rank 1 .*refused"):
        dist.all_gather(outputs, torch.ones(1), group)


def test_ranks_that_disagree_are_named(rank, group):
    with pytest.raises(DistBackendError, match=r"count.*rank 1"):
        dist.all_reduce(torch.ones(5 if rank == 1 else 4), group=group)


def test_a_time_out_names_the_absent_rank_by_its_number_in_the_job(rank, ranks):
    last, store = ranks - 1, dist.distributed_c10d._get_default_store()
    pair = dist.new_group([last - 1, last], timeout=timedelta(seconds=60))
    if rank == last - 1:
        pair.set_timeout(SOON)
        work = dist.all_reduce(torch.ones(1), group=pair, async_op=True)
        whole = f".*is rank {last} of the whole job" if ranks > 2 else ""
        with pytest.raises(RuntimeError, match=f"waited for rank 1{whole}"):
            work.get_future().wait()
        with pytest.raises(DistBackendError, match="waited for rank 1"):
            work.wait()
        assert work.is_completed() and not work.is_success()
        store.set("timed out", "")
    # In a call, the last rank would not be absent, but waiting.
    store.wait(["timed out"])
    dist.destroy_process_group(pair)


def test_a_wait_that_times_out_leaves_its_call_going(rank, ranks, group):
    tensor = torch.ones(1)
    if rank != 1:
        work = dist.all_reduce(tensor, group=group, async_op=True)
        with pytest.raises(DistBackendError, match=r"waited for ranks? .*1"):
            work.wait(SOON)
    dist.barrier()
    (dist.all_reduce(tensor, group=group, async_op=True) if rank == 1 else work).wait()
    assert tensor.item() == ranks


def test_a_monitored_barrier_names_who_is_missing(rank, group):
    group.monitored_barrier(timedelta(seconds=60))
    if rank != 1:
        with pytest.raises(DistBackendError, match=r"waited for ranks? .*1"):
            group.monitored_barrier(SOON)


def test_an_abort_ends_every_ranks_wait(rank, group):
    if rank == 1:
        return dist.distributed_c10d._abort_process_group(group)
    with pytest.raises(DistBackendError, match="rank 1 aborted"):
        dist.all_reduce(torch.ones(1), group=group)


def test_ddp_raises_before_the_optimiser_can_step(rank, group):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=group)
    loss = model(torch.ones(1, 2)).sum()
    dist.barrier()
    if rank == 1:
        return group.abort()
    with pytest.raises(RuntimeError, match="rank 1 aborted"):
        loss.backward()


def test_a_receive_that_nobody_answers_does_not_hold_up_the_end(rank, ranks):
    group = dist.new_group()
    work = dist.irecv(torch.ones(1), (rank + 1) % ranks, group)
    dist.destroy_process_group(group)
    assert work.is_completed() and not work.is_success()
