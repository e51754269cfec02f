"""Lets Ctrl-C end a wait during which the main thread runs no Python.

DDP waits for its futures in C++, and set-up waits for the other ranks in Rust. Python runs no
signal handler there, but it does write each signal's number to its wake-up descriptor.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Protocol

# A wait that ends within so many seconds of the signal leaves its group usable.
_PATIENCE = 0.5


class Interruptible(Protocol):
    def interrupt(self) -> None: ...


class Waiting:
    """Marks a wait on a communicator, which a Ctrl-C ends if it lasts."""

    __slots__ = ("communicator",)

    def __init__(self, communicator: Interruptible) -> None:
        self.communicator = communicator

    def __enter__(self) -> None:
        _waits.add(self)

    def __exit__(self, *_: object) -> None:
        _waits.discard(self)


_waits: set[Waiting] = set()
_descriptor: int | None = None


def listen() -> None:
    """Starts to listen for Ctrl-C, unless an event loop has the wake-up descriptor."""
    global _descriptor
    if _descriptor is not None or threading.current_thread() is not threading.main_thread():
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    if previous != -1:
        signal.set_wakeup_fd(previous)
        os.close(reader)
        os.close(writer)
        return
    _descriptor = writer
    threading.Thread(target=_watch, args=[reader], name="ringsmith-signals", daemon=True).start()


def _watch(reader: int) -> None:
    while signals := os.read(reader, 256):
        # A program with a handler of its own may want to finish its step.
        if (
            signal.SIGINT in signals
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        ):
            before = _waits.copy()
            time.sleep(_PATIENCE)
            for wait in before & _waits.copy():
                wait.communicator.interrupt()


def _forget_in_child() -> None:
    global _descriptor
    if _descriptor is not None and (previous := signal.set_wakeup_fd(-1)) != _descriptor:
        signal.set_wakeup_fd(previous)
    _descriptor = None
    _waits.clear()


os.register_at_fork(after_in_child=_forget_in_child)
