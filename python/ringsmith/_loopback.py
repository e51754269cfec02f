"""A rank's messages to itself on a GPU, which are copies on the current stream."""

from __future__ import annotations

from collections import deque
from datetime import timedelta

from torch import Tensor
from torch.distributed import DistBackendError

from ._errors import ArgumentError
from ._work import NO_TIMEOUT, BaseWork


class Loopback:
    def __init__(self) -> None:
        self._sent: deque[Tensor] = deque()
        self._receives: deque[_Receive] = deque()

    def post(self, tensor: Tensor, sends: bool) -> BaseWork:
        work = BaseWork([])
        if sends:
            self._sent.append(tensor.detach().clone())
        else:
            self._receives.append(work := _Receive([tensor]))
        if self._sent and self._receives:
            self._receives.popleft().fill(self._sent.popleft())
        return work


class _Receive(BaseWork):
    _is_filled = False

    def fill(self, message: Tensor) -> None:
        (output,) = self._outputs
        if (message.dtype, message.numel()) != (output.dtype, output.numel()):
            raise ArgumentError("a message to oneself differs in type or size from its receive")
        output.data.copy_(message.reshape(output.shape))
        self._is_filled = True

    def has_succeeded(self) -> bool:
        return self._is_filled

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if not self._is_filled:
            raise DistBackendError("ringsmith: a rank waits for a message it has not sent itself")
        return True
