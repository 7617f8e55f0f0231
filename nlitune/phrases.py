"""Numbers and parameters in words."""

from collections.abc import Mapping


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


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


def loss(nats: float | None) -> str:
    return "" if nats is None else f"{nats:.4f}"


def value(parameter: object) -> str:
    return f"{parameter:.4g}" if isinstance(parameter, float) else str(parameter)


def point(parameters: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value(parameters[name])}" for name in parameters)
