"""Numbers and parameters in words."""

import re
from collections.abc import Mapping

from nlitune.specs.axes import by_thesis_order


def duration(seconds: float | None) -> str:
    """`42 s`, `7 min`, `3 h 20 min` or `2 d 5 h`; `?` where it is not known."""
    if seconds is None:
        return "?"
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def percent(fraction: float | None, digits: int = 1) -> str:
    return "" if fraction is None else f"{settled(fraction):.{digits}%}"


def settled(mean: float) -> float:
    """Without the noise of adding, by which two means of 56.95% would round different ways."""
    return round(mean, 12)


def signed(number: float, digits: int = 2) -> str:
    """A number with a true minus sign, and none before a zero."""
    return f"{number:z.{digits}f}".replace("-", "−")


def count(number: float, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("dy") else noun + "s"
    return f"{number:,.0f} {noun if number == 1 else plural}"


def epoch(number: float) -> str:
    """`120000`, or `2.33` where a protocol evaluates within an epoch."""
    return f"{round(number, 2):.12g}"


def printable(text: str) -> str:
    """A user's text without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def value(parameter: object) -> str:
    return f"{parameter:.4g}" if isinstance(parameter, float) else str(parameter)


def point(parameters: Mapping[str, object]) -> str:
    names = sorted(parameters, key=by_thesis_order)
    return ", ".join(f"{name}={value(parameters[name])}" for name in names)
