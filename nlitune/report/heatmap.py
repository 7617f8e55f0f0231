"""A heatmap, whatever it shows: as a Plotly figure, or a table by `templates/heatmap.html`."""

import bisect
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nlitune.analysis.points import levels, value_text, varying
from nlitune.analysis.setups import Setup
from nlitune.analysis.spread import point_means
from nlitune.phrases import settled
from nlitune.report.figures import style
from nlitune.specs.spec import Parameters, Value

MOST_LEVELS = 8
"""A parameter with more values than this, or with a range, is cut into bands."""
BANDS = 5

Place = tuple[int, int]
"""A row, counted from the bottom, and a column."""


@dataclass(frozen=True)
class Axis:
    """One parameter's values, or bands of them. The default is an axis of one unnamed place."""

    name: str = ""
    starts: Sequence[Any] = ("",)  # of each band
    is_banded: bool = False

    @classmethod
    def over(cls, name: str, values: Sequence[Value], most_levels: float = MOST_LEVELS) -> "Axis":
        """`values` are in order, with any words last."""
        if isinstance(values[-1], str | None) or len(values) <= most_levels:
            return cls(name, values)
        return cls(name, values[: -1 : math.ceil((len(values) - 1) / BANDS)], is_banded=True)

    @property
    def labels(self) -> list[str]:
        return ["≥" * self.is_banded + value_text(start, 3) for start in self.starts]

    def place(self, point: Parameters) -> int:
        value = point.get(self.name, self.starts[0])
        if self.is_banded:
            return max(0, bisect.bisect(self.starts, value or 0) - 1)
        return self.starts.index(value)


@dataclass(frozen=True)
class Square:
    value: float | None = None  # which sets its colour
    text: str = ""
    hint: str = ""  # shown under the pointer
    state: str = ""  # a class for a page's style


@dataclass(frozen=True)
class Heatmap:
    across: Axis
    down: Axis
    squares: Mapping[Place, Square]
    framed: Place | None = None
    low: float = 0  # the values at the two ends of the colour scale
    high: float = 1

    @property
    def rows(self) -> list[list[Square]]:
        rows, columns = (range(len(axis.starts)) for axis in (self.down, self.across))
        return [[self.squares.get((row, column), Square()) for column in columns] for row in rows]

    def heat(self, square: Square) -> float:
        """Its place on the colour scale, from 0 to 1."""
        return max(0, ((square.value or 0) - self.low) / (self.high - self.low or 1))

    def figure(self, look: style.Trace, **layout: Any) -> style.Figure:
        """`look` overrides the keys of Plotly's trace."""
        trace = {
            "type": "heatmap",
            "z": [[square.value for square in row] for row in self.rows],
            "text": [style.texts(square.text for square in row) for row in self.rows],
            "hovertext": [style.texts(square.hint for square in row) for row in self.rows],
            "texttemplate": "%{text}",
            "hoverinfo": "text",
            "hoverongaps": False,
            "zmin": self.low,
            "zmax": self.high,
            "showscale": False,
            "xgap": 2,
            "ygap": 2,
        }
        frames = [
            {"type": "rect", "line": {"color": style.PALETTE[1], "width": 4}}
            | {"x0": x - 0.5, "x1": x + 0.5, "y0": y - 0.5, "y1": y + 0.5}
            for y, x in filter(None, [self.framed])
        ]
        # The axes count positions, since as categories a repeated label would fold into one.
        x, y = (
            style.axis(axis.name, showgrid=False, **style.counted_ticks(axis.labels))
            for axis in (self.across, self.down)
        )
        return style.figure([trace | look], x, y, shapes=frames, showlegend=False, **layout)


def accuracy_heatmaps(
    setup: Setup, datasets: Collection[str], most_levels: float = MOST_LEVELS
) -> dict[str, Heatmap]:
    """Mean test accuracy over the first two parameters that vary, from the majority class up."""
    winners, heatmaps = setup.winners.set_index("dataset")["point"], {}
    for dataset, cells in setup.scored[setup.scored["dataset"].isin(datasets)].groupby("dataset"):
        points = point_means(cells).set_index("point")
        if (shown := varying(points).iloc[:, :2].dropna()).empty:
            continue
        axes = (Axis.over(name, levels(values), most_levels) for name, values in shown.items())
        across, down, *_ = *axes, Axis()
        places = points["values"][shown.index].map(partial(place_of, across, down))
        means = 100 * points["test_accuracy"].groupby(places).mean().map(settled)
        squares = {at: Square(mean, f"{mean:.1f}", f"{mean:.1f}") for at, mean in means.items()}
        floor = 100 * cells["majority"].fillna(0).iloc[0]
        low = floor if means.min() < floor < means.max() else means.min()
        framed = places.get(winners.get(dataset))
        heatmaps[dataset] = Heatmap(across, down, squares, framed, float(low), float(means.max()))
    return heatmaps


def place_of(across: Axis, down: Axis, point: Parameters) -> Place:
    return down.place(point), across.place(point)
