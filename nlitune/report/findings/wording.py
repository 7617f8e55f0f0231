"""The few ways in which a finding's numbers are put into words.

A sentence quotes a table's cells as the table shows them, and works out no number of its own.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

from nlitune.phrases import settled, signed

MOST_LISTED = 6


def points(difference: float) -> str:
    """A difference between two accuracies, in percentage points."""
    return f"{signed(100 * settled(difference), 1)} points"


def change(difference: float) -> str:
    """The same with its sign, and no unit."""
    return f"{100 * settled(difference):+z.1f}".replace("-", "−")


def listing(items: Iterable[str]) -> str:
    """`a, b and c`, cut short where there are many."""
    shown = list(items)
    if len(shown) > MOST_LISTED:
        shown = [*shown[: MOST_LISTED - 1], f"{len(shown) - MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def each(values: Mapping[str, Any], form: Callable[[Any], str]) -> str:
    """`1.2 points on a and 0.4 points on b`."""
    return listing(f"{form(value)} on {name}" for name, value in values.items())


def between(values: pd.Series | pd.DataFrame, form: Callable[[float], str]) -> str:
    """`1.2 to 3.4`, from the least to the greatest; one number if they read the same."""
    return " to ".join(dict.fromkeys(map(form, (values.min(axis=None), values.max(axis=None)))))


def by_dataset(table: pd.DataFrame, column: str) -> dict[str, Any]:
    """A column's known values, from a table with a row for each dataset."""
    return table.set_index("dataset")[column].dropna().to_dict()


def pair_name(row: Any) -> str:
    return f"{row.dataset_a} × {row.dataset_b}"


def reason(notes: pd.Series) -> str:
    """The commonest reason that some statistics are undefined."""
    return notes.mode().iloc[0].removeprefix("undefined: ")
