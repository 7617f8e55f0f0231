"""The label that a cell stands for: a name, a class's number, or the majority of some votes."""

import ast
import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nlitune.data.corpora.cells import CellError, is_number, label_name, text_of
from nlitune.data.corpora.conventions import UNLABELLED

TIED = "tied votes"

Ruling = tuple[str, str]
"""A label, or else "" and the reason for there being none, if that is known."""


def majority(votes: Mapping[str, int]) -> Ruling:
    """The label that has more votes than any other."""
    counts = {label: count for label, count in votes.items() if label not in UNLABELLED}
    most = max(counts.values(), default=0)
    leaders = [label for label, count in counts.items() if count == most > 0]
    return (leaders[0], "") if len(leaders) == 1 else ("", TIED if leaders else "")


def label_reader(classes: Mapping[str, str], *, holds_votes: bool) -> Callable[[Any], Ruling]:
    """For one column, whose numbers `classes` may name. Each of its few texts is read once."""

    @functools.cache
    def named(text: str) -> str:
        name = label_name(text)
        if classes and name not in classes and name not in UNLABELLED and is_number(name):
            raise CellError(f"the label is {name}, and only {len(classes)} classes have names.")
        return classes.get(name, name)

    def of_votes(cell: Any) -> Ruling:
        if isinstance(cell, dict) and "choices" in cell:  # Label Studio's JSON-MIN and CSV
            cell = cell["choices"]
        if isinstance(cell, dict) and holds_votes and all(map(_is_count, cell.values())):
            return majority({named(text_of(label)): n or 0 for label, n in cell.items()})
        if not isinstance(cell, list):
            return named(text_of(cell)), ""
        votes = [named(text_of(vote)) for vote in cell]
        if len(votes) > 1 and not holds_votes and all(map(is_number, votes)):
            raise CellError(
                f"the label {str(cell)[:40]} may list votes, or a score for each class. If they "
                'are votes, call the column "votes".'
            )
        return majority(Counter(votes))

    @functools.cache
    def of_text(text: str) -> Ruling:
        if text.startswith(("[", "{")):  # as pandas and Label Studio write a list into CSV
            for parse in (json.loads, _python_literal):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                    return of_votes(parse(" ".join(text.split())))
            if holds_votes:
                raise CellError(f"{text[:40]} is no whole list of votes.")
        return of_votes(re.split("[,;|]", text) if holds_votes else text)

    def read(cell: Any) -> Ruling:
        cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
        return of_votes(cell) if isinstance(cell, list | dict) else of_text(text_of(cell))

    return read


def _python_literal(text: str) -> Any:
    """NumPy prints an array without commas, and Python would join its strings into one."""
    return ast.literal_eval(re.sub(r"(?<=['\d])\s+(?=['\d-])", ",", text))


def _is_count(value: object) -> bool:
    return value is None or isinstance(value, int | float)
