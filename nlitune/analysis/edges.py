"""Where a point lies on a grid's edge, and the values that come next beyond it."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from nlitune.specs.axes import by_thesis_order
from nlitune.specs.spec import Parameters

Axes = Mapping[str, Collection[Any]]


def edges(point: Parameters, axes: Axes) -> dict[str, str]:
    """`lowest` or `highest`, for each number of `point` that is at an end of its axis."""
    ends = {}
    for name in sorted(point.keys() & axes.keys(), key=by_thesis_order):
        values = axes[name]
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            # No grid can go below a dropout or a penalty of 0.
            if point[name] == min(values) != 0:
                ends[name] = "lowest"
            elif point[name] == max(values):
                ends[name] = "highest"
    return ends


def beyond(point: Parameters, axes: Axes) -> dict[str, float]:
    """One more value past each edge that `point` lies on, where the parameter has room for it."""
    found = {}
    for name, end in edges(point, axes).items():
        values = sorted(axes[name], reverse=end == "lowest")
        before, last = values[-2:]
        is_even = len(values) > 2 and math.isclose(last - before, before - values[-3])
        is_share = "dropout" in name or name.startswith("warmup")
        step = 2 * last - before if is_even or is_share or before <= 0 else last**2 / before
        if step <= 0 < last:
            step = 0 if is_share else last / 2
        value = round(step) if isinstance(last, int) else float(f"{step:.6g}")
        if value != last and (value < 1 if is_share else value != 0):
            found[name] = value
    return found
