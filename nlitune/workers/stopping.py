"""Ctrl-C and SIGTERM as a request to stop, which training heeds between two batches."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(BaseException):
    """Unwinds training. Not an `Exception`, so that nothing mistakes it for a cell's failure."""


class Stop:
    """A flag. Not a `threading.Event`, whose lock a signal handler could find already taken."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def poll(self) -> None:
        if self.signal is not None:
            raise Interrupted

    def resume_default(self) -> None:
        """Now that the claims are released, do what the signal would have done."""
        if self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal is not None:
            raise SystemExit(128 + self.signal)


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Within the block the two signals only set the flag. A second Ctrl-C does not wait."""
    stop = Stop()

    def handle(number: int, _frame: object) -> None:
        if number == stop.signal == signal.SIGINT:
            raise KeyboardInterrupt
        stop.signal = number

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
