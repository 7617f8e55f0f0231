"""A finding, and the few ways in which its numbers are put into words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from nlitune.phrases import signed

Topic = Literal["extent", "tuning", "transfer", "search", "winners", "across"]

MOST_LISTED = 6


@dataclass(frozen=True)
class Finding:
    """A sentence or two. A `main` one is in the short summary; a `caution` limits the others."""

    topic: Topic
    text: str
    kind: Literal["main", "detail", "caution"] = "detail"

    @property
    def rank(self) -> int:
        """The order in which a topic's findings are read."""
        return ("main", "caution", "detail").index(self.kind)


def points(difference: float) -> str:
    """A difference between two accuracies, in percentage points."""
    return f"{signed(100 * difference, 1)} points"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"


def listing(items: Iterable[str]) -> str:
    """`a, b and c`, cut short where there are many."""
    shown = list(items)
    if len(shown) > MOST_LISTED:
        shown = [*shown[: MOST_LISTED - 1], f"{len(shown) - MOST_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def pair_name(row: Any) -> str:
    return f"{row.dataset_a} × {row.dataset_b}"


def reason(notes: pd.Series) -> str:
    """The commonest reason that some statistics are undefined."""
    return notes.mode().iloc[0].removeprefix("undefined: ")
