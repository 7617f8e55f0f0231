"""Ctrl-C and SIGTERM as a request to stop, which training heeds between two batches.

A model that hangs never gets that far. So a second signal breaks in wherever the program is, and
a watchdog thread ends the process if even that is not obeyed, or once a grace period is over.
"""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from nlitune.errors import NlituneError

logger = logging.getLogger(__name__)

SIGNALS = (signal.SIGINT, signal.SIGTERM)
GRACE_SECONDS = 20
"""From the signal until training must have heeded it."""
SAVING_SECONDS = 100
"""From the signal until a worker that has heeded it must have saved its cells."""
UNWINDING_SECONDS = 4
"""From a second signal until the watchdog steps in, and then for freeing the cells."""
ECHO_SECONDS = 0.2
"""Signals this close count as one: Slurm signals a job's script, which passes it on, and the
worker too."""


class Interrupted(BaseException):
    """Unwinds training. Not an `Exception`, so that nothing mistakes it for a cell's failure."""


class _Abandoned(BaseException):
    """Unwinds from the middle of a step, where nothing is fit to be saved."""


class Stop:
    """A flag. Not a `threading.Event`, whose lock a signal handler could find already taken."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.is_heeded = False
        self.free_cells: Callable[[], object] = lambda: None  # the watchdog's last act

    def poll(self) -> None:
        if self.signal is not None:
            self.is_heeded = True
            raise Interrupted

    def resume_default(self) -> None:
        """Now that the claims are released, do what the signal would have done."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal is not None:
            raise SystemExit(128 + self.signal)


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Within the block a first signal only sets the flag, and a second leaves the block."""
    stop = Stop()
    arrivals: list[float] = []

    def handle(number: int, _frame: object) -> None:
        stop.signal = number
        arrivals.append(time.monotonic())
        if _is_repeated(arrivals):
            raise _Abandoned

    with suppress(_Abandoned), ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.enter_context(_watchdog(stop))
            for number in SIGNALS:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield stop


def _is_repeated(arrivals: list[float]) -> bool:
    return bool(arrivals) and arrivals[-1] - arrivals[0] > ECHO_SECONDS


@contextmanager
def _watchdog(stop: Stop) -> Iterator[None]:
    # Python runs no handler while the main thread is in compiled code, but it still writes each
    # signal's number to the wake-up socket.
    receiver, sender = socket.socketpair()
    receiver.settimeout(0.1)
    sender.setblocking(False)
    previous = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=_watch, args=(stop, receiver), name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        sender.shutdown(socket.SHUT_WR)
        sender.close()


def _watch(stop: Stop, receiver: socket.socket) -> None:
    arrivals: list[float] = []
    asked = insisted = float("inf")
    with receiver:
        while True:
            with suppress(TimeoutError):
                if not (received := receiver.recv(1)):
                    return
                if received[0] in SIGNALS:
                    stop.signal = received[0]
                    arrivals.append(time.monotonic())
            # Ctrl-C at a prompt or in a notebook must never cost the user their session.
            if stop.signal is None or (stop.signal == signal.SIGINT and hasattr(sys, "ps1")):
                continue
            now = time.monotonic()
            asked = min(asked, now)
            if _is_repeated(arrivals):
                insisted = min(insisted, now)
            allowed = SAVING_SECONDS if stop.is_heeded else GRACE_SECONDS
            if now > min(asked + allowed, insisted + UNWINDING_SECONDS):
                _end_process(stop, 128 + stop.signal)


def _end_process(stop: Stop, status: int) -> None:
    def last_acts() -> None:
        logger.warning(
            "Training did not stop when asked: does the model hang? Ending without saving. The "
            "same command goes on from the last checkpoints."
        )
        with suppress(NlituneError):  # then the lease runs out
            stop.free_cells()

    thread = threading.Thread(target=last_acts, daemon=True)  # these may hang as well
    thread.start()
    thread.join(UNWINDING_SECONDS)
    os._exit(status)
