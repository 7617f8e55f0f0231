"""A trial's curve: named scores along one axis of steps.

A step ends with an evaluation on the dev split, and steps count from 1. The epoch is a column like
any other, since a protocol may evaluate several times in each.
"""

from array import array
from collections.abc import Iterable, Mapping

Scores = Mapping[str, float]
"""One step of a curve, by column."""


class Curve:
    """The columns `epoch` and `train_loss`, and one for each metric that was taken on dev."""

    def __init__(self, columns: Mapping[str, Iterable[float] | bytes] | None = None) -> None:
        self.columns = {name: array("d", values) for name, values in (columns or {}).items()}

    def __len__(self) -> int:
        return len(self.columns.get("epoch", ()))

    def __getitem__(self, column: str) -> "array[float]":
        return self.columns[column]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and self.columns == other.columns

    def __repr__(self) -> str:
        return f"Curve({ {name: list(values) for name, values in self.columns.items()} })"

    def at(self, step: int) -> Scores:
        return {name: values[step - 1] for name, values in self.columns.items()}

    def between(self, after: int, until: int | None = None) -> "Curve":
        """The steps past `after`, up to and with `until`."""
        return Curve({name: values[after:until] for name, values in self.columns.items()})

    def append(self, scores: Scores) -> None:
        for name, value in scores.items():
            self.columns.setdefault(name, array("d")).append(value)
