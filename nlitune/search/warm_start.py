"""Warm starts: the points of a new space that other studies found best."""

import itertools
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from nlitune.errors import NlituneError
from nlitune.specs.spaces import Range, Space
from nlitune.specs.spec import Parameters, Value

SAMPLER_POINTS = 3
"""How many points a sampler is given. They are also all that a misleading source can waste."""

Axis = tuple[Value, ...] | Range


def first_points(trials: pd.DataFrame, space: Space, *, grid: bool) -> list[Parameters]:
    """The points to try first, best first: every cell of a grid, or a few for a sampler.

    Each study among `trials` ranks its own by their `dev_score`, so that no study's scale matters.
    It gives a point of `space` the rank of its nearest trial. A point's ranks are averaged within
    each dataset, and then over the datasets.
    """
    searched = {
        name: axis for name, axis in space.axes.items() if isinstance(axis, Range) or len(axis) > 1
    }
    sources = _sources(trials, searched)
    if grid:
        cells = itertools.product(*space.grid().values())
        points = [dict(zip(space.axes, cell, strict=True)) for cell in cells]
    else:
        tried = (row for source in sources for row in source.to_dict("records"))
        inside = (tuple(_nearest(a, row.get(n)) for n, a in space.axes.items()) for row in tried)
        points = [dict(zip(space.axes, point, strict=True)) for point in dict.fromkeys(inside)]
    if not searched:
        return points
    candidates = pd.DataFrame(points)
    votes = pd.concat(_votes(source, candidates, searched) for source in sources)
    means = votes.groupby(["point", "dataset"]).mean().groupby("point").mean().round(12)
    order = means.sort_values(["rank", "distance", "point"]).index
    return [points[at] for at in order[: None if grid else SAMPLER_POINTS]]


def _sources(trials: pd.DataFrame, searched: dict[str, Axis]) -> list[pd.DataFrame]:
    """Each study's scored trials, with those of their parameters that the new space searches."""
    if "confirms" in trials:
        trials = trials[trials["confirms"].fillna("") == ""]
    finished = trials["state"].isin(["COMPLETE", "PRUNED"]) & trials["dev_score"].notna()
    if not finished.any():
        raise NlituneError("--warm-start names no search that has a finished trial.")
    scored = trials.assign(dev_score=trials["dev_score"].where(finished, np.inf))
    sources = []
    for _, rows in scored[finished | (trials["stop_reason"] == "diverged")].groupby("study"):
        shared = [name for name in searched if name in rows["parameters"].iloc[0].split()]
        if shared or not searched:
            sources.append(rows[["dataset", "dev_score", *shared]])
    if not sources:
        raise NlituneError(
            "No study of --warm-start has any of the parameters that are to be searched: "
            f"{', '.join(searched)}."
        )
    return sources


def _votes(source: pd.DataFrame, candidates: pd.DataFrame, axes: dict[str, Axis]) -> pd.DataFrame:
    """For each candidate, the rank from 0 to 1 of the source's nearest trial, and how near."""
    tried, wanted = (
        np.hstack([_places(axis, rows[name]) for name, axis in axes.items() if name in source])
        for rows in (source, candidates)
    )
    # Trials that differ only in other parameters share a place, and the best speaks for it.
    places, place_of = np.unique(tried, axis=0, return_inverse=True)
    scores = source["dev_score"].groupby(place_of.ravel()).min()
    ranks = ((scores.rank() - 0.5) / len(scores)).to_numpy()
    distance, nearest = KDTree(places).query(wanted)
    votes = {"point": candidates.index, "rank": ranks[nearest], "distance": distance}
    return pd.DataFrame(votes).assign(dataset=source["dataset"].iloc[0])


def _places(axis: Axis, values: Iterable[Any]) -> NDArray[np.float64]:
    """Coordinates from 0 to 1: one for a number, or one for each choice. (values, coordinates)"""
    if isinstance(axis, Range):
        marks, log = np.array([axis.low, axis.high], float), axis.log
    elif all(map(_is_number, axis)):
        marks = np.array(axis, float)
        log = marks[0] > 0
    else:
        return np.array([[_given(value) == choice for choice in axis] for value in values], float)
    numbers = np.clip([v if _is_number(v) else marks.mean() for v in values], marks[0], marks[-1])
    if log:
        numbers, marks = np.log(numbers), np.log(marks)
    return np.interp(numbers, marks, np.linspace(0, 1, len(marks)))[:, None]


def _nearest(axis: Axis, value: Any) -> Value:
    """The axis's value that is nearest to a source's, or its middle if the source has none."""
    if not isinstance(axis, Range):
        value = _given(value)
        if len(axis) > 1 and all(map(_is_number, axis)) and _is_number(value):
            return axis[round(_places(axis, [value]).item() * (len(axis) - 1))]
        return axis[axis.index(value) if value in axis else len(axis) // 2]
    low, high = axis.low, axis.high
    if not _is_number(value):
        value = (low * high) ** 0.5 if axis.log else (low + high) / 2
    value = min(max(value, low), high)
    if step := axis.step or axis.is_whole:
        steps = min(round((value - low) / step), int((high - low) / step + 1e-9))
        value = min(low + steps * step, high)
    return int(value) if axis.is_whole else float(value)


def _given(value: Any) -> Value:
    """A table holds the choice `None` as a missing value."""
    return None if pd.isna(value) else value


def _is_number(value: object) -> bool:
    return isinstance(_given(value), Real) and not isinstance(value, bool)
