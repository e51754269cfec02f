"""Runs PyTorch's own `distributed_test.py` on Ringsmith: `pytest python/tests/upstream.py`.

Its cases are chosen as for Gloo, so those that ask for Gloo by name run too. `TEST_BACKEND=gloo`
runs them on Gloo itself.
"""

import multiprocessing
import os
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE=os.environ.get("TEST_RANKS", "4"))

import torch.distributed as dist
from torch.testing._internal import common_distributed
from torch.testing._internal.distributed import distributed_test

BACKEND = os.environ.get("TEST_BACKEND", "ringsmith")
# These match the very sentences of Gloo's errors.
ABOUT_GLOO = {
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_wait_all_ranks",
}


def in_place_of_gloo(make_group):
    def make(*arguments, backend=None, **keywords):
        return make_group(*arguments, backend=BACKEND if backend == "gloo" else backend, **keywords)

    return make


class TestUpstream(
    distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase
):
    def setUp(self):
        if BACKEND != "gloo" and self._testMethodName in ABOUT_GLOO:
            raise unittest.SkipTest("it is about Gloo's own messages")
        super().setUp()
        # A process that is spawned would take seconds to import PyTorch again.
        self._start_processes(multiprocessing.get_context("fork").Process)

    @classmethod
    def _run(cls, rank, name, *arguments, **keywords):
        # These build their models only for a backend that they know.
        if "accumulate_gradients" not in name:
            distributed_test.BACKEND = os.environ["BACKEND"] = BACKEND
        for backends in common_distributed.DistTestCases.backend_feature.values():
            backends.add(BACKEND)
        dist.new_group = in_place_of_gloo(dist.new_group)
        dist.init_process_group = in_place_of_gloo(dist.init_process_group)
        super()._run(rank, name, *arguments, **keywords)
