"""Sends and receives."""

import os
import threading

import pytest
import torch
import torch.distributed as dist

on_cpu = pytest.mark.skipif(
    os.environ.get("TEST_DEVICE") == "cuda", reason="NCCL's have no such thing"
)
# More than any FIFO holds, so that a send cannot end before its receive begins.
LARGE = 5_000_000


@pytest.mark.parametrize("is_batched", [False, True])
def test_all_ranks_can_send_before_they_receive(rank, ranks, is_batched):
    right, left = (rank + 1) % ranks, (rank - 1) % ranks
    received = torch.empty(LARGE, 2)
    operations = [
        dist.P2POp(dist.isend, torch.full([LARGE], rank + 0.5), right),
        dist.P2POp(dist.isend, torch.full([LARGE], rank + 0.25), left),
        dist.P2POp(dist.irecv, received[:, 0], left),
        dist.P2POp(dist.irecv, received[:, 1], right),
    ]
    if is_batched:
        works = dist.batch_isend_irecv(operations)
    else:
        works = [operation.op(operation.tensor, operation.peer) for operation in operations]
    assert all(work.wait() for work in works)
    assert (received == torch.tensor([left + 0.5, right + 0.25])).all()


def test_a_rank_can_send_to_itself(rank):
    received = torch.empty(3)
    receive = dist.P2POp(dist.irecv, received, rank)
    for work in dist.batch_isend_irecv([receive, dist.P2POp(dist.isend, torch.ones(3), rank)]):
        work.wait()
    assert received.tolist() == [1, 1, 1]


@on_cpu
def test_tags_are_received_in_any_order(rank):
    if rank == 0:
        for work in [dist.isend(torch.full([LARGE], tag), 1, tag=tag) for tag in (1, 2, 3)]:
            work.wait()
    if rank == 1:
        for tag in (3, 1, 2):
            dist.recv(tensor := torch.empty(LARGE, dtype=torch.int64), 0, tag=tag)
            assert (tensor == tag).all()


@on_cpu
def test_a_receive_from_any_rank_names_its_source(rank, ranks):
    if rank != 0:
        return dist.send(torch.tensor([rank]), 0, tag=5)
    tensor, sources = torch.tensor([0]), []
    for _ in range(ranks - 1):
        sources.append(dist.recv(tensor, tag=5))
        assert tensor.item() == sources[-1]
    assert sorted(sources) == list(range(1, ranks))


@on_cpu
def test_one_thread_can_send_while_another_is_blocked(rank):
    if rank > 1:
        return
    received = torch.empty(1)
    receiver = threading.Thread(target=dist.recv, args=[received, 1 - rank])
    receiver.start()
    dist.send(torch.tensor([rank + 0.5]), 1 - rank)
    receiver.join()
    assert received.item() == 1.5 - rank
