"""A group's calls on CPU tensors."""

from __future__ import annotations

import ctypes
import threading
from datetime import timedelta

import torch
from torch import Tensor
from torch.distributed import DistBackendError
from torch.futures import Future

from ._batch import Batch, Unfinished
from ._futures import Ending, FutureThreads
from ._interrupts import Waiting
from ._membership import Membership
from ._native import HostCommunicator
from ._work import NO_TIMEOUT, BaseWork, given


class HostCalls:
    def __init__(self, membership: Membership, relative: HostCommunicator | None) -> None:
        self.communicator = HostCommunicator(membership.invitation(), relative)
        # A caller may drop a work at once, and its calls still need their tensors.
        self.unfinished: set[HostWork] = set()
        self._sweep_at = 0
        self.futures = FutureThreads()

    def run(self, batch: Batch, is_async: bool, timeout: timedelta | None) -> BaseWork | None:
        if is_async:
            return self._keep(HostWork(self, batch, timeout))
        self.communicator.call(batch.calls, timeout)
        batch.finish()
        return None

    def transfer(self, batch: Batch, peer: int | None, sends: bool) -> BaseWork:
        return self._keep(TransferWork(self, batch, peer, sends))

    def unfinished_collectives(self) -> Unfinished:
        works = (it for it in self.unfinished.copy() if not isinstance(it, TransferWork))
        return [(work, batch) for work in works if (batch := work._batch)]

    def _keep(self, work: HostWork) -> HostWork:
        self.unfinished.add(work)
        # Less often when there are many, so that the cost for each stays the same.
        if len(self.unfinished) > self._sweep_at:
            self.sweep()
        return work

    def sweep(self) -> None:
        """Finishes the works whose calls have ended."""
        for work in self.unfinished.copy():
            work.is_completed()
        self._sweep_at = 2 * len(self.unfinished)

    def allocate(self, size: int) -> Tensor:
        with Waiting(self.communicator):
            memory = self.communicator.allocate(size)
        if not size:
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        buffer = (ctypes.c_uint8 * size).from_address(memory.address)
        buffer.owner = memory  # type: ignore[attr-defined]
        return torch.frombuffer(buffer, dtype=torch.uint8)

    def close(self, patience: timedelta | None, delivers: bool) -> None:
        """It first waits for its collectives and sends, but not for receives.

        If it `delivers`, it also waits for what it has sent to be received.
        """
        self.sweep()
        works = self.unfinished.copy()
        receives = {it for it in works if isinstance(it, TransferWork) and not it.sends}
        try:
            for work in works - receives:
                work.wait(patience or NO_TIMEOUT)
            with Waiting(self.communicator):
                self.communicator.close(delivers and not receives)
        finally:
            self.communicator.close(False)
            self.sweep()
            self.futures.stop()


class HostWork(BaseWork):
    def __init__(self, calls: HostCalls, batch: Batch, timeout: timedelta | None) -> None:
        super().__init__(batch.outputs)
        self._calls = calls
        self._timeout = timeout
        self._lock = threading.Lock()
        self._future: Future[list[Tensor]] | None = None
        # Before the batch, since dropping it waits for the calls that use that one's tensors.
        self._pending = calls.communicator.start(batch.calls)
        self._batch: Batch | None = batch

    def has_succeeded(self) -> bool:
        try:
            if not self._pending.test():
                return False
        except DistBackendError:
            self._calls.unfinished.discard(self)
            raise
        with self._lock:
            if self._batch is not None:
                self._batch.finish()
                self._batch = None
                self._calls.unfinished.discard(self)
        return True

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._pending.wait(given(timeout) or self._timeout)
        return self.has_succeeded()

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is not None:
            return self._future
        # `Future.set_exception` crashes DDP, but an error that a callback raises reaches it.
        ended: Future[None] = Future()
        failures: list[Exception] = []

        def outputs(_: Future[None]) -> list[Tensor]:
            if failures:
                raise failures[0]
            return self._outputs

        def wait() -> None:
            try:
                with Waiting(self._calls.communicator):
                    self.wait()
            except Exception as failure:
                failures.append(failure)

        future = self._future = ended.then(outputs)
        ending = Ending(wait, lambda: ended.set_result(None))
        if self.is_completed():
            ending.run()
        else:
            self._in_background(ending)
        return future

    def _in_background(self, ending: Ending) -> None:
        self._calls.futures.run(ending)


class TransferWork(HostWork):
    def __init__(self, calls: HostCalls, batch: Batch, peer: int | None, sends: bool) -> None:
        super().__init__(calls, batch, None)
        self._peer = peer
        self.sends = sends

    def _source_rank(self) -> int:
        source = self._pending.source if self._peer is None else self._peer
        return -1 if source is None else source

    def source_rank(self) -> int:
        return self._source_rank()

    def _in_background(self, ending: Ending) -> None:
        # Unlike collectives, transfers end in any order.
        threading.Thread(target=ending.run, name="ringsmith-future", daemon=True).start()
