"""A study's dev-loss curves and heatmap, as numbers that a template can draw."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nlitune.analysis.points import value_text
from nlitune.results.status import CellStatus, StudyStatus
from nlitune.specs.spaces import Range
from nlitune.specs.spec import Value

MOST_LEVELS = 8
"""A parameter with more values than this, or with a range, is cut into bands."""
BANDS = 5
MOST_CURVES = 60
LONGEST_LINEAR = 1000
"""Longer curves get a log scale, or their first epochs would be one vertical line."""


@dataclass(frozen=True)
class Axis:
    """One parameter's values, or bands of them."""

    name: str
    starts: Sequence[Value]  # of each band
    is_banded: bool = False

    @classmethod
    def of(cls, status: StudyStatus, name: str) -> "Axis":
        axis = status.study.settings.space.axes[name]
        if isinstance(axis, Range):
            spacing = np.geomspace if axis.log else np.linspace
            starts = spacing(axis.low, axis.high, BANDS, endpoint=False)
            starts = np.unique(starts.round()) if axis.is_whole else starts
            return cls(name, starts.tolist(), is_banded=True)
        tried = {cell.parameters[name] for cell in status.cells if name in cell.parameters}
        # A grid may have enqueued points, and a sampler may take listed numbers as a range.
        values = sorted({*axis, *tried} if status.study.settings.sampler == "grid" else axis)
        if isinstance(values[0], str) or (len(values) <= MOST_LEVELS and tried <= set(values)):
            return cls(name, values)
        return cls(name, values[: -1 : math.ceil((len(values) - 1) / BANDS)], is_banded=True)

    @property
    def labels(self) -> list[str]:
        return ["≥" * self.is_banded + value_text(start, 3) for start in self.starts]

    def place(self, cell: CellStatus) -> int:
        value = cell.parameters.get(self.name, self.starts[0])
        if self.is_banded:
            return max(0, bisect.bisect(self.starts, value) - 1)
        return self.starts.index(value)


_NO_AXIS = Axis("", [""])


@dataclass(frozen=True)
class Heatmap:
    """The best cell at each place of the first two parameters that vary."""

    across: Axis
    down: Axis
    best: Mapping[tuple[int, int], CellStatus]  # by (row, column)
    is_merged: bool  # whether some place stands for several cells

    @classmethod
    def of(cls, status: StudyStatus) -> "Heatmap | None":
        if not (status.varied and status.best):
            return None
        across, down, *_ = (*(Axis.of(status, name) for name in status.varied[:2]), _NO_AXIS)
        started = sorted((cell for cell in status.cells if cell.parameters), key=rank)
        best: dict[tuple[int, int], CellStatus] = {}
        for cell in started:
            best.setdefault((down.place(cell), across.place(cell)), cell)
        return cls(across, down, best, len(best) < len(started))

    def heat(self, cell: CellStatus) -> float:
        """From 1 for the lowest loss to 0. By rank, so that one wild loss pales no other."""
        ranks = sorted({rank(each) for each in self.best.values() if rank(each) < math.inf})
        return 1 - bisect.bisect_left(ranks, rank(cell)) / len(ranks)


@dataclass(frozen=True)
class Curves:
    """Lines in a box that runs from 0 to 100 each way, with the origin at the top left."""

    lines: list[tuple[CellStatus, int, str]]  # each with its place in `colours`, and its points
    colours: Axis
    epochs: list[tuple[float, str]]  # ticks: where, and the label
    losses: list[tuple[float, str]]
    is_log: bool
    left_out: int

    @classmethod
    def of(
        cls, status: StudyStatus, outlines: Mapping[int, Mapping[int, float]]
    ) -> "Curves | None":
        """`outlines` are dev losses by trial number and step. The leader is drawn last."""
        scored = [c for c in status.cells if c.trial in outlines and rank(c) < math.inf]
        cells = sorted(scored, key=lambda c: (c is not status.best, c.state != "running", rank(c)))
        if not (cells := cells[:MOST_CURVES][::-1]):
            return None
        per_epoch = status.study.settings.protocol.evaluations
        curves = []
        for cell in cells:
            losses = {step / per_epoch: loss for step, loss in outlines[cell.trial or 0].items()}
            curves.append(np.array(sorted((losses | {cell.best_epoch: rank(cell)}).items())))

        last = max(2, *(cell.epochs for cell in cells))
        is_log = last > LONGEST_LINEAR
        scale = np.log if is_log else np.asarray
        first = scale(1 / per_epoch)
        # A loss that explodes leaves the box, and does not flatten all the others.
        starts = [curve[0, 1] for curve in curves]
        low, usual = min(map(rank, cells)), min(np.quantile(starts, 0.75), min(starts) + 1)
        high = min(max(curve[:, 1].max() for curve in curves), usual + max(usual - low, 0.1) / 2)
        margin = max(high - low, 1e-3) / 20

        def x(epochs: np.ndarray) -> np.ndarray:
            return (100 * (scale(epochs) - first) / (scale(last) - first)).round(1)

        def y(losses: np.ndarray) -> np.ndarray:
            return (100 * (high + margin - losses) / (high - low + 2 * margin)).clip(-1e4).round(1)

        colours = Axis.of(status, status.varied[0]) if status.varied else _NO_AXIS
        lines = [
            (
                cell,
                colours.place(cell),
                " ".join(map("{},{}".format, x(curve[:, 0]), y(curve[:, 1]))),
            )
            for cell, curve in zip(cells, curves, strict=True)
        ]
        across = 10.0 ** np.arange(int(math.log10(last)) + 1) if is_log else _ticks(1, last, 1)
        up = _ticks(low - margin, high + margin)
        return cls(
            lines,
            colours,
            list(zip(x(across), map("{:,.0f}".format, across), strict=True)),
            list(zip(y(up), map("{:.4g}".format, up), strict=True)),
            is_log,
            len(scored) - len(cells),
        )


def rank(cell: CellStatus) -> float:
    """A sort key: its dev loss, or infinity if it has none that counts."""
    return math.inf if cell.dev_loss is None or cell.state == "failed" else cell.dev_loss


def _ticks(low: float, high: float, finest: float = 0) -> np.ndarray:
    """At most six round numbers from `low` to `high`."""
    least = max((high - low) / 5.9, finest)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * first for first in (1, 2, 5, 10) if power * first >= least)
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
