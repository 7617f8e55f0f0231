"""Checks on a model's parameters. Each raises the `ValueError` that the contract asks for."""

from collections.abc import Collection


def check_counts(**counts: object) -> None:
    """Each value must be a whole number of at least 1."""
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")


def check_switches(**switches: object) -> None:
    """Each value must be a boolean."""
    for name, switch in switches.items():
        if not isinstance(switch, bool):
            raise ValueError(f"{name} must be true or false, not {switch!r}")


def check_choice(name: str, choice: object, choices: Collection[str]) -> None:
    """The value must be one of `choices`."""
    if choice not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {choice!r}")


def check_rates(**rates: object) -> None:
    """Each value must be a rate of dropout that leaves some units."""
    for name, rate in rates.items():
        if isinstance(rate, bool) or not isinstance(rate, int | float) or not 0 <= rate < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {rate!r}")
