"""Spaces: the hyperparameter values to search."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from pydantic import StrictBool, StrictFloat, StrictInt, ValidationError, model_validator

from nlitune.errors import NlituneError
from nlitune.specs.spec import Parameters, Spec, Value, complaint, digest

Number = StrictInt | StrictFloat

MOST_CELLS = 100_000


class Range(Spec):
    """Every value from `low` to `high`; whole numbers when both ends and the step are whole."""

    low: Number
    high: Number
    log: StrictBool = False
    step: Number | None = None

    @model_validator(mode="after")
    def _check(self) -> "Range":
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}).")
        if self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("a log range needs a low above 0, and takes no step.")
        if self.step is not None and self.step <= 0:
            raise ValueError(f"step ({self.step}) must be above 0.")
        return self

    @property
    def is_whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.low, self.high, self.step or 1))


class Space(Spec):
    """A `[spaces.NAME]` table. A fixed value is held as a list of one."""

    name: str
    axes: dict[str, tuple[Value, ...] | Range]
    # A space from Python means what it would to Optuna: lists are choices, and order is kept.
    inline: bool = False

    @classmethod
    def from_table(cls, name: str, table: dict[str, Any]) -> "Space":
        """Validate a table that maps each parameter to a value, a list or a range."""
        # Sorted, so that the order in the file is no part of a study's identity.
        axes = {key: _axis(key, table[key]) for key in sorted(table)}
        return cls(name=name, axes=axes | _sorted_lists(axes))

    @classmethod
    def from_python(cls, table: dict[str, Any]) -> "Space":
        """The same for a table without a name. It is named after its values."""
        space = cls(name="", axes={key: _axis(key, table[key]) for key in table}, inline=True)
        return space.model_copy(update={"name": f"space-{digest(space.model_dump_json())}"})

    @property
    def size(self) -> int | None:
        """The number of cells, or None if the space holds a range and so is no grid."""
        lists = [axis for axis in self.axes.values() if isinstance(axis, tuple)]
        return math.prod(map(len, lists)) if len(lists) == len(self.axes) else None

    def grid(self) -> dict[str, tuple[Value, ...]]:
        """Each parameter's values, from the lowest."""
        lists = _sorted_lists(self.axes)
        if ranges := sorted(self.axes.keys() - lists.keys()):
            raise NlituneError(
                f'Space "{self.name}" gives {", ".join(ranges)} as a range, which a grid cannot '
                "search. Use --sampler tpe or --sampler random, or list the values."
            )
        if (size := self.size or 0) > MOST_CELLS:
            raise NlituneError(
                f'Space "{self.name}" has {size:,} cells, and a grid may have {MOST_CELLS:,}. '
                "Use --sampler tpe or --sampler random, with --trials."
            )
        return lists

    def probes(self) -> list[Parameters]:
        """A few points that between them hold every listed value and both ends of each range."""
        values = [
            (axis.low, axis.high) if isinstance(axis, Range) else axis
            for axis in self.axes.values()
        ]
        points = zip(*map(itertools.cycle, values), strict=False)
        return [
            dict(zip(self.axes, point, strict=True))
            for point in itertools.islice(points, max(map(len, values), default=0))
        ]


def ordered(values: Iterable[Value]) -> tuple[Value, ...]:
    """One parameter's values from the lowest, and then `None`."""
    return tuple(sorted(values, key=lambda value: (value is None, value)))


def _axis(key: str, given: Any) -> tuple[Value, ...] | Range:
    if isinstance(given, dict):
        try:
            return Range.model_validate(given)
        except ValidationError as error:
            raise ValueError(f"{key} is no valid range: {complaint(error)[1]}") from None
    values = given if isinstance(given, list) else [given]
    if not values or not all(isinstance(value, Value) for value in values):
        raise ValueError(f"{key} must be a value, a list of values, or a range with low and high.")
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise ValueError(f"{key} must hold finite numbers: {values}.")
    if len(set(values)) < len(values):
        raise ValueError(f"{key} lists a value twice: {values}.")
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int, float}:
        values = [None if value is None else float(value) for value in values]
    elif len(kinds) > 1:
        raise ValueError(f"{key} mixes kinds of value: {values}.")
    return tuple(values)


def _sorted_lists(axes: dict[str, tuple[Value, ...] | Range]) -> dict[str, tuple[Value, ...]]:
    return {key: ordered(axis) for key, axis in axes.items() if isinstance(axis, tuple)}
