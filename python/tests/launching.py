"""Starts jobs for the tests."""

import multiprocessing
import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

EXAMPLES = Path(__file__).parents[2] / "examples/pytorch"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LONGEST = 400


def run(*command, check=True, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=LONGEST)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def torchrun(ranks, *arguments, **variables):
    return run(*TORCHRUN, "--standalone", f"--nproc-per-node={ranks}", *arguments, **variables)


class Job:
    """Ranks that are forks of this process, and so need not import PyTorch again."""

    def __init__(self, folder, ranks, program, timeout=60, joins=True, **variables):
        self.store = dist.FileStore(str(folder / "store"))
        self.processes = []
        for rank in range(ranks):
            arguments = [folder, rank, ranks, program, timeout, joins, variables]
            process = multiprocessing.get_context("fork").Process(target=_rank, args=arguments)
            process.start()
            self.processes.append(process)

    def finish(self):
        """Returns each rank's exit status."""
        deadline = time.monotonic() + 90
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
        statuses = [process.exitcode for process in self.processes]
        for process in self.processes:
            process.kill()
        return statuses

    def succeeds(self):
        return self.finish() == [0] * len(self.processes)


def _rank(folder, rank, ranks, program, timeout, joins, variables):
    os.environ.update({name: str(value).format(rank=rank) for name, value in variables.items()})
    store = dist.FileStore(str(folder / "store"))
    if joins:
        timeout = timedelta(seconds=timeout)
        dist.init_process_group(
            "ringsmith", store=store, rank=rank, world_size=ranks, timeout=timeout
        )
    program(rank, store)
