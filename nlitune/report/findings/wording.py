"""The few ways in which a finding's numbers are put into words."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

from nlitune.phrases import signed

MOST_LISTED = 6


def points(difference: float) -> str:
    """A difference between two accuracies, in percentage points."""
    return f"{signed(100 * difference, 1)} points"


def change(difference: float) -> str:
    """The same with its sign, and no unit."""
    return f"{100 * difference:+z.1f}".replace("-", "−")


def listing(items: Iterable[str]) -> str:
    """`a, b and c`, cut short where there are many."""
    shown = list(items)
    if len(shown) > MOST_LISTED:
        shown = [*shown[: MOST_LISTED - 1], f"{len(shown) - MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def each(values: Mapping[str, Any], form: Callable[[Any], str]) -> str:
    """`1.2 points on a and 0.4 points on b`."""
    return listing(f"{form(value)} on {name}" for name, value in values.items())


def by_dataset(table: pd.DataFrame, column: str) -> dict[str, Any]:
    """A column's known values, from a table with a row for each dataset."""
    return table.set_index("dataset")[column].dropna().to_dict()


def pair_name(row: Any) -> str:
    return f"{row.dataset_a} × {row.dataset_b}"


def reason(notes: pd.Series) -> str:
    """The commonest reason that some statistics are undefined."""
    return notes.mode().iloc[0].removeprefix("undefined: ")
