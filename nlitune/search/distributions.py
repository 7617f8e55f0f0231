"""Between a space and Optuna's distributions."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from nlitune.errors import NlituneError, suggest
from nlitune.specs.axes import THESIS_AXES
from nlitune.specs.spaces import Range, Space
from nlitune.specs.spec import Parameters, Value

Distributions = Mapping[str, BaseDistribution]

_FORM = (
    'as in space={"learning_rate": FloatDistribution(1e-4, 1e-2, log=True), '
    '"hidden_size": [16, 32], "dropout": {"low": 0.0, "high": 0.5}}.'
)


def inline_space(given: object) -> Space:
    """A space from a dict whose values are Optuna's distributions or the TOML forms."""
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise NlituneError(f"space must be a name or a dict by parameter, not {given!r}; {_FORM}")
    try:
        return Space.from_python({name: _as_toml(axis) for name, axis in given.items()})
    except ValueError as error:
        raise NlituneError(f"In the space, {error} Give it {_FORM}") from None


def distributions_of(space: Space, *, on_grid: bool) -> Distributions:
    """A grid's numbers are declared as ranges, because optuna-dashboard sorts choices as text.

    In a named space, any sampler also searches between the listed learning rates and sizes.
    """
    return {
        name: _distribution(name, axis, on_grid or (name in THESIS_AXES and not space.inline))
        for name, axis in space.axes.items()
    }


def holding(distributions: Distributions, point: Parameters) -> Distributions:
    """The distributions, with any range widened that an enqueued point lies outside."""
    widened = dict(distributions)
    value: Any
    for name, value in point.items():
        known: Any = distributions[name]
        if not known._contains(known.to_internal_repr(value)):
            widened[name] = type(known)(min(known.low, value), max(known.high, value), known.log)
    return widened


def fitted(distributions: Distributions, given: Mapping[str, Any]) -> Parameters:
    """An enqueued point, with each value in its parameter's type."""
    point = {}
    for name, value in given.items():
        if name not in distributions:
            raise NlituneError(f'the space has no "{name}". {suggest(name, distributions)}')
        known = distributions[name]
        try:
            point[name] = known.to_external_repr(known.to_internal_repr(value))
        except ValueError as error:
            raise NlituneError(f"{name} cannot be {value!r}: {error}") from None
        if isinstance(known, IntDistribution) and point[name] != float(value):
            raise NlituneError(f"{name} must be a whole number, not {value!r}.")
    return point


def _as_toml(axis: object) -> object:
    if isinstance(axis, FloatDistribution | IntDistribution):
        step = None if axis.step == 1 and isinstance(axis, IntDistribution) else axis.step
        bounds = {"low": axis.low, "high": axis.high, "log": axis.log, "step": step}
        kind = float if isinstance(axis, FloatDistribution) else int
        bounds |= {end: kind(getattr(axis, end)) for end in ("low", "high")}
        return bounds["low"] if axis.single() else bounds
    if isinstance(axis, CategoricalDistribution):
        axis = axis.choices
    if isinstance(axis, list | tuple | range | np.ndarray):
        return [_as_toml(value) for value in axis]
    return axis.item() if isinstance(axis, np.generic) else axis


def _distribution(name: str, axis: tuple[Value, ...] | Range, as_range: bool) -> BaseDistribution:
    if isinstance(axis, Range):
        if axis.is_whole:
            return IntDistribution(int(axis.low), int(axis.high), axis.log, int(axis.step or 1))
        return FloatDistribution(axis.low, axis.high, axis.log, axis.step)
    if isinstance(axis[0], bool) or None in axis or not (as_range and isinstance(axis[0], Real)):
        return CategoricalDistribution(axis)
    numbers: Any = axis
    low, high = min(numbers), max(numbers)
    log = low > 0 and (name in THESIS_AXES or high >= 10 * low)
    kind = IntDistribution if isinstance(low, int) else FloatDistribution
    return kind(low, high, log=log)
