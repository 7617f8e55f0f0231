"""A study's curves and heatmap of its objective, as numbers that a template can draw."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlitune.analysis.points import point_text
from nlitune.report.heatmap import BANDS, MOST_LEVELS, Axis, Heatmap, Place, Square, place_of
from nlitune.results.ranking import standing
from nlitune.results.rows import TrialRow
from nlitune.results.status import StudyStatus
from nlitune.specs.spaces import Range, ordered
from nlitune.specs.study import ENCODER

MOST_CURVES = 60
LONGEST_LINEAR = 1000
"""Longer curves get a log scale, or their first epochs would be one vertical line."""


def study_heatmap(status: StudyStatus) -> Heatmap | None:
    """The best cell at each place of the first two parameters that vary.

    Colour goes by rank, so that one wild score pales no other.
    """
    if not (status.varied and status.best):
        return None
    across, down, *_ = *(_axis(status, name) for name in status.varied[:2]), Axis()
    if across.name == ENCODER:  # its names need the room of rows
        across, down = down, across
    best: dict[Place, TrialRow] = {}
    for cell in sorted((cell for cell in status.cells if cell.parameters), key=standing):
        best.setdefault(place_of(across, down, cell.parameters), cell)
    ranks = sorted({cell.dev_score for cell in best.values()} - {math.inf})

    def square(cell: TrialRow) -> Square:
        hint = point_text({k: v for k, v in cell.parameters.items() if k in status.varied})
        value = cell.value
        if value is None or cell.dev_score == math.inf:
            text = "" if cell.state in ("running", "waiting") else cell.outcome
            return Square(None, text if cell.is_feasible else "infeasible", hint, "empty")
        text = status.metric.text(value) if value < 100 else f"{value:.2g}"
        return Square(1 - ranks.index(cell.dev_score) / len(ranks), text, hint, cell.outcome)

    squares = {place: square(cell) for place, cell in best.items()}
    return Heatmap(across, down, squares, place_of(across, down, status.best.parameters))


def _axis(status: StudyStatus, name: str) -> Axis:
    """An enqueued value beyond the space's own gets a place, or a band, of its own."""
    axis = status.study.spec.space.axes[name]
    cells = [cell for cell in status.cells if name in cell.parameters]
    tried: set[Any] = {cell.parameters[name] for cell in cells}
    if isinstance(axis, Range):
        spacing = np.geomspace if axis.log else np.linspace
        spaced = spacing(axis.low, axis.high, BANDS, endpoint=False)
        starts = np.unique(spaced.round()).tolist() if axis.is_whole else _shortened(spaced)
        low, high = axis.low, axis.high
    else:
        # A sampler may take listed numbers as a range.
        drawn = (c.parameters[name] for c in cells if name not in c.get("enqueued", {}))
        values: Any = ordered(axis)
        listed = Axis.over(name, values, MOST_LEVELS if set(drawn) <= set(axis) else 0)
        if not listed.is_banded:
            return Axis(name, ordered({*axis, *tried}))
        starts, low, high = listed.starts, values[0], values[-1]
    beyond = ([x for x in tried if x < low], [x for x in tried if x > high])
    return Axis(name, sorted({*starts, *map(min, filter(None, beyond))}), is_banded=True)


def _shortened(starts: np.ndarray) -> list[float]:
    """The bands' starts in as few digits as keep them near their places, so that labels fit."""
    gaps = np.gradient(starts)
    for digits in range(1, 4):
        short = [float(f"{start:.{digits}g}") for start in starts]
        if (abs(short - starts) < gaps / 3).all() and short[0] <= starts[0]:
            return short
    return list(starts)


@dataclass(frozen=True)
class CurvePlot:
    """Lines in a box that runs from 0 to 100 each way, with the origin at the top left."""

    lines: list[tuple[TrialRow, int, str]]  # each with its place in `colours`, and its points
    colours: Axis
    epochs: list[tuple[float, str]]  # ticks: where, and the label
    scores: list[tuple[float, str]]
    is_log: bool
    left_out: int

    @classmethod
    def of(
        cls, status: StudyStatus, outlines: Mapping[int, Mapping[int, float]]
    ) -> "CurvePlot | None":
        """`outlines` are the objective by trial number and step. The leader is drawn last."""
        scored = [c for c in status.cells if c.trial in outlines and c.dev_score < math.inf]
        cells = sorted(
            scored, key=lambda c: (c is not status.best, c.state != "running", c.dev_score)
        )
        if not (cells := cells[:MOST_CURVES][::-1]):
            return None
        per_epoch, sign = status.study.spec.base.evaluations, status.metric.sign
        curves = []  # of costs, where lower is better
        for cell in cells:
            costs = {step / per_epoch: sign * v for step, v in outlines[cell.trial or 0].items()}
            curves.append(np.array(sorted((costs | {cell.best_epoch: cell.dev_score}).items())))

        last = max(2, *(cell.epochs for cell in cells))
        is_log = last > LONGEST_LINEAR
        scale = np.log if is_log else np.asarray
        first = scale(1 / per_epoch)
        # A cost that explodes leaves the box, and does not flatten all the others.
        starts = [curve[0, 1] for curve in curves]
        low, usual = (
            min(cell.dev_score for cell in cells),
            min(np.quantile(starts, 0.75), min(starts) + 1),
        )
        high = min(max(curve[:, 1].max() for curve in curves), usual + max(usual - low, 0.1) / 2)
        margin = max(high - low, 1e-3) / 20

        def x(epochs: np.ndarray) -> np.ndarray:
            return (100 * (scale(epochs) - first) / (scale(last) - first)).round(1)

        bottom, top = sorted((sign * (low - margin), sign * (high + margin)))

        def y(scores: np.ndarray) -> np.ndarray:
            return (100 * (top - scores) / (top - bottom)).clip(-1e4, 1e4).round(1)

        colours = _axis(status, status.varied[0]) if status.varied else Axis()
        paths = [" ".join(map("{},{}".format, x(c[:, 0]), y(sign * c[:, 1]))) for c in curves]
        hues = [colours.place(cell.parameters) for cell in cells]
        across = 10.0 ** np.arange(int(math.log10(last)) + 1) if is_log else _ticks(1, last, 1)
        up = _ticks(bottom, top)
        unit, factor = ("%", 100) if status.metric.form.endswith("%") else ("", 1)
        return cls(
            list(zip(cells, hues, paths, strict=True)),
            colours,
            list(zip(x(across), map("{:,.0f}".format, across), strict=True)),
            list(zip(y(up), (f"{factor * tick:.4g}{unit}" for tick in up), strict=True)),
            is_log,
            len(scored) - len(cells),
        )


def _ticks(low: float, high: float, finest: float = 0) -> np.ndarray:
    """At most six round numbers from `low` to `high`."""
    least = max((high - low) / 5.9, finest)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * first for first in (1, 2, 5, 10) if power * first >= least)
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
