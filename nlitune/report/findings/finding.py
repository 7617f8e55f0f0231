"""A finding, and the few ways in which its numbers are put into words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from nlitune.phrases import signed

MOST_LISTED = 6
CLOSE_ENOUGH = 0.005  # of accuracy


@dataclass(frozen=True)
class Finding:
    """One thing that the trials show.

    Attributes:
        code: What was found, such as "transfer_beats_rule". It outlasts changes of wording.
        values: The numbers and names behind the text. Accuracies are fractions.
        kind: A topic has one `answer`. Its `caution`s limit that, the gravest first.
        headline: An answer's one number, and what it measures.
        setup: Empty for a finding that spans the setups.
    """

    code: str
    text: str
    values: Mapping[str, Any]
    kind: Literal["answer", "caution", "detail"]
    headline: tuple[str, str] = ("", "")
    topic: str = ""
    setup: str = ""


def answer(code: str, text: str, headline: tuple[str, str] = ("", ""), **values: Any) -> Finding:
    return Finding(code, text, values, "answer", headline)


def caution(code: str, text: str, **values: Any) -> Finding:
    return Finding(code, text, values, "caution")


def detail(code: str, text: str, **values: Any) -> Finding:
    return Finding(code, text, values, "detail")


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


def each(values: Mapping[str, Any], form: Any) -> str:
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
