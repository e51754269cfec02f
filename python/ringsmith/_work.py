"""What PyTorch gets for a call that is under way."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

import torch
from torch import Tensor
from torch.distributed import DistBackendError, Work
from torch.futures import Future

NO_TIMEOUT = timedelta(0)


def given(timeout: timedelta | None) -> timedelta | None:
    """PyTorch says that there is no time-out with zero, or with less."""
    return timeout if timeout is not None and timeout > NO_TIMEOUT else None


class BaseWork(Work):
    """Calls that have ended already. A subclass is for ones that may not have."""

    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def has_succeeded(self) -> bool:
        """Whether the calls have ended. It raises their failure, and never waits."""
        return True

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return True

    def get_future(self) -> Future[list[Tensor]]:
        devices = {output.device for output in self._outputs if output.is_cuda}
        future: Future[list[Tensor]] = Future(devices=list(devices))
        future.set_result(self._outputs)
        return future

    def exception(self) -> DistBackendError | None:
        try:
            self.has_succeeded()
        except DistBackendError as failure:
            return failure
        return None

    def is_completed(self) -> bool:
        try:
            return self.has_succeeded()
        except DistBackendError:
            return True

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()


class JointWork(BaseWork):
    """Stands for all the calls of a coalesced block."""

    def __init__(self, works: Sequence[BaseWork]) -> None:
        super().__init__([output for work in works for output in work._outputs])
        self._works = works

    def has_succeeded(self) -> bool:
        return all(work.has_succeeded() for work in self._works)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def get_future(self) -> Future[list[Tensor]]:
        if any(output.is_cuda for output in self._outputs):
            self.wait()
            return super().get_future()
        futures = torch.futures.collect_all([work.get_future() for work in self._works])
        return futures.then(lambda _: self.result())
