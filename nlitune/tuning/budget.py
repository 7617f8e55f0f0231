"""The time that a call of `tune` has."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from numbers import Real

from nlitune.errors import NlituneError

LONGEST = 30 * 24 * 3600
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600}
_PART = r"(\d+(?:[.,]\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*"

Duration = str | float | timedelta


class Budget:
    """A clock that starts when it is made."""

    def __init__(self, duration: Duration) -> None:
        self._started = time.time()
        self.seconds = seconds_of(duration)

    @property
    def spent(self) -> float:
        return time.time() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For downloads, which do not count."""
        began = time.time()
        try:
            yield
        finally:
            self._started += time.time() - began


def seconds_of(duration: Duration) -> float:
    """A text needs its units: a bare `10` could be seconds or minutes."""
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, Real):
        seconds = float(duration)
    elif re.fullmatch(f"(?:{_PART})+", text := str(duration).strip().lower()):
        parts = re.findall(_PART, text)
        seconds = sum(float(number.replace(",", ".")) * _UNITS[unit[0]] for number, unit in parts)
    else:
        raise NlituneError(
            f'--time takes a time with its unit, as in 90s, 10m or 1h30m, not "{duration}".'
        )
    if not 0 < seconds <= LONGEST:
        raise NlituneError(f"--time must be above 0 and at most 30 days, not {duration}.")
    return seconds
