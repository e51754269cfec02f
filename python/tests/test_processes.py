"""How ranks start, die and are interrupted."""

import os
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import ringsmith
import torch
import torch.distributed as dist
from launching import Job
from torch.nn.parallel import DistributedDataParallel


def join(store, rank, ranks, seconds=60):
    timeout = timedelta(seconds=seconds)
    dist.init_process_group("ringsmith", store=store, rank=rank, world_size=ranks, timeout=timeout)


def test_no_port_is_opened(tmp_path):
    def program(rank, store):
        links = {os.path.basename(os.path.realpath(it)) for it in Path("/proc/self/fd").iterdir()}
        tables = [Path(f"/proc/net/{it}") for it in ("tcp", "tcp6")]
        rows = [row for it in tables if it.exists() for row in it.read_text().splitlines()[1:]]
        assert not links & {f"socket:[{row.split()[9]}]" for row in rows}

    assert Job(tmp_path, 2, program).succeeds()


@pytest.mark.parametrize("late", [0, 1, 2])
def test_a_job_starts_on_what_others_have_left_in_the_store(tmp_path, late):
    def gives_up(rank, store):
        with pytest.raises(dist.DistBackendError, match="waited for rank 2 at start-up"):
            join(store, rank, 3, seconds=0.3)

    def program(rank, store):
        for _ in range(3):
            time.sleep(0.1 * (rank == late))
            join(store, rank, 3)
            dist.all_reduce(tensor := torch.ones(1))
            assert tensor.item() == 3
            dist.destroy_process_group()

    failed = Job(tmp_path, 2, gives_up, joins=False)
    assert failed.succeeds()
    assert Job(tmp_path, 3, program, joins=False).succeeds()


def test_a_dead_rank_is_named(tmp_path):
    def program(rank, store):
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(dist.DistBackendError, match=r"rank 1 .*died"):
            dist.all_reduce(torch.ones(1))

    assert Job(tmp_path, 3, program, timeout=1000).finish() == [0, -signal.SIGKILL, 0]


def test_a_rank_that_just_ends_has_left_and_its_message_arrives(tmp_path):
    def program(rank, store):
        if rank == 1:
            return dist.isend(torch.ones(5_000_000), 0)
        time.sleep(0.3)
        tensor = torch.empty(5_000_000)
        assert dist.recv(tensor) == 1 and (tensor == 1).all()
        with pytest.raises(dist.DistBackendError, match="rank 1 has left"):
            dist.recv(tensor)

    assert Job(tmp_path, 2, program, timeout=1000).succeeds()


def test_a_rank_that_fails_does_not_wait_for_its_sends(tmp_path):
    def program(rank, store):
        if rank == 1:
            dist.isend(torch.ones(5_000_000), 0)
            raise OSError("the disk is full")
        with pytest.raises(dist.DistBackendError, match="rank 1 has left"):
            dist.barrier()

    assert Job(tmp_path, 2, program, timeout=1000).finish() == [0, 1]


def test_a_rank_that_has_handled_an_exception_still_delivers(tmp_path):
    def program(rank, store):
        if rank == 0:
            time.sleep(0.3)
            return dist.recv(torch.empty(5_000_000), 1)
        dist.isend(torch.ones(5_000_000), 0)
        try:
            next(iter([]))
        except StopIteration:
            dist.destroy_process_group()

    assert Job(tmp_path, 2, program).succeeds()


def test_other_threads_run_during_a_wait(tmp_path):
    def program(rank, store):
        if rank == 0:
            threading.Timer(0.2, store.set, ["awake", "yes"]).start()
        else:
            store.wait(["awake"])
        dist.barrier()

    assert Job(tmp_path, 2, program).succeeds()


def backward():
    model = DistributedDataParallel(torch.nn.Linear(2, 2))
    return lambda: model(torch.ones(2)).sum().backward()


WAITS = {
    "a collective": lambda: lambda: dist.all_reduce(torch.ones(1)),
    "a receive": lambda: lambda: dist.recv(torch.ones(1), 1),
    "a future": lambda: lambda: dist.barrier(async_op=True).get_future().wait(),
    "DDP": backward,
    "an allocation": lambda: lambda: ringsmith.empty(1),
    "a new group": lambda: dist.new_group,
}


@pytest.mark.parametrize("prepare", WAITS.values(), ids=WAITS)
def test_ctrl_c_ends_a_wait(tmp_path, prepare):
    def program(rank, store):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        wait = prepare()
        if rank == 1:
            return store.wait(["interrupted"])
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            # An error that comes out of C++ is overtaken as soon as Python runs again.
            try:
                wait()
            finally:
                time.sleep(0)
        dist.destroy_process_group()
        store.set("interrupted", "yes")

    assert Job(tmp_path, 2, program, timeout=1000).succeeds()


def test_a_signal_that_the_program_handles_leaves_the_call_going(tmp_path):
    def program(rank, store):
        signal.signal(signal.SIGINT, lambda *_: store.set("handled", "yes"))
        if rank == 0:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        else:
            store.wait(["handled"])
        dist.barrier()

    assert Job(tmp_path, 2, program).succeeds()


def test_an_old_pytorch_is_told_which_work(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(RuntimeError, match=r"PyTorch 2.11 and later, but this is 2.9.1"):
        join(dist.HashStore(), 0, 1)
