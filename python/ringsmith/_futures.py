"""The threads that complete the futures of collectives on the CPU, and so run their callbacks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

# After so many seconds in one future's callbacks, later futures go ahead of it.
_PATIENCE = 0.02


class Ending(NamedTuple):
    wait: Callable[[], None]
    complete: Callable[[], None]

    def run(self) -> None:
        self.wait()
        self.complete()


class FutureThreads:
    """Futures are completed in order, unless a callback blocks, as it may for a later future."""

    def __init__(self) -> None:
        self._endings: SimpleQueue[Ending | None] = SimpleQueue()
        self._waiter = threading.Thread(target=self._wait, name="ringsmith-futures", daemon=True)

    def run(self, ending: Ending) -> None:
        # A callback that makes a call of its own is about to wait for it.
        if isinstance(threading.current_thread(), _CallbackThread):
            return ending.run()
        if self._waiter.ident is None:
            # Another thread may have started it meanwhile.
            with suppress(RuntimeError):
                self._waiter.start()
        self._endings.put(ending)

    def _wait(self) -> None:
        callbacks = _CallbackThread()
        while ending := self._endings.get():
            ending.wait()
            if not callbacks.completes_soon(ending.complete):
                callbacks.stop()
                callbacks = _CallbackThread()
            # It would keep the tensors until the next one comes.
            del ending
        callbacks.stop()

    def stop(self) -> None:
        self._endings.put(None)
        if self._waiter.is_alive():
            self._waiter.join()


class _CallbackThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="ringsmith-callbacks", daemon=True)
        self._steps: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._done = threading.Semaphore(0)
        self.start()

    def run(self) -> None:
        while step := self._steps.get():
            step()
            del step
            self._done.release()

    def completes_soon(self, step: Callable[[], None]) -> bool:
        self._steps.put(step)
        return self._done.acquire(timeout=_PATIENCE)

    def stop(self) -> None:
        self._steps.put(None)
