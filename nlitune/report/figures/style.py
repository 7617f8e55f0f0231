"""What the figures share: colours that colour-blind readers can tell apart, axes and labels."""

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from plotly.colors import sequential

from nlitune.analysis.points import value_text

Figure = dict[str, Any]
Trace = dict[str, Any]
Panels = Iterator[tuple[str, Figure]]
"""Figures with their labels. They are made on demand, since a page shows only so many."""

# Okabe and Ito's palette, without the yellow and the black, each faint in one theme.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8F6BD9", "#8C8C8C")
SCALE = [[step / 9, colour] for step, colour in enumerate(sequential.Viridis)]
PAPER, INK, GREY, FAINT = "#ffffff", "#1c2430", "#566175", "#e1e5eb"  # report.js themes these


def text(label: object) -> str:
    """A user's text, which Plotly would otherwise read as markup."""
    return html.escape(str(label), quote=False)


def texts(labels: Iterable[object]) -> list[str]:
    return [text(label) for label in labels]


def numbers(values: Iterable[float], scale: float = 1) -> list[float | None]:
    """Five digits of each value, and gaps for the unknown ones."""
    return [float(f"{value * scale:.5g}") if math.isfinite(value) else None for value in values]


def percents(shares: Iterable[float]) -> list[float | None]:
    return numbers(shares, 100)


def colours(names: Iterable[str]) -> dict[str, str]:
    """A colour of its own for each name. More names than the palette holds go round the hues."""
    distinct = sorted(set(names))
    if len(distinct) <= len(PALETTE):
        return dict(zip(distinct, PALETTE, strict=False))
    return {
        name: f"hsl({360 * at / len(distinct):.1f},70%,{(40, 64)[at % 2]}%)"
        for at, name in enumerate(distinct)
    }


def axis(title: str = "", **options: Any) -> dict[str, Any]:
    plain = {"gridcolor": FAINT, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}
    return {"title": {"text": text(title), "standoff": 8}} | plain | options


def log_ticks(low: float, high: float) -> dict[str, Any]:
    """A log scale with whole labels at 1, 2 and 5 times the powers of ten; if wide, at 1 only."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    firsts = (1, 2, 5) if len(powers) <= 5 else (1,)
    values = [float(f"{first}e{power}") for power in powers for first in firsts]
    return {"type": "log", "tickvals": values, "ticktext": list(map(value_text, values))}


def counted_ticks(labels: Sequence[str]) -> dict[str, Any]:
    """A label at 0, 1, 2 and so on."""
    return {"tickvals": list(range(len(labels))), "ticktext": texts(labels)}


def rows_axis(labels: Sequence[str]) -> dict[str, Any]:
    """A y axis that counts from the top."""
    return axis(range=[len(labels) - 0.5, -0.5], **counted_ticks(labels))


def colour_bar(title: str, side: str = "right") -> dict[str, Any]:
    return {"title": {"text": title, "side": side}, "thickness": 10, "outlinewidth": 0}


def line(x: Iterable[float], y: Iterable[float], name: str, colour: str, **style: Any) -> Trace:
    return {
        "type": "scatter",
        "mode": "lines",
        "x": numbers(x),
        "y": numbers(y),
        "name": text(name),
        "line": {"color": colour, "width": 2} | style,
        "hoverlabel": {"namelength": -1},
    }


def marks(x: Iterable[float], y: Iterable[float], name: str, colour: str, **style: Any) -> Trace:
    marker = {"color": colour, "size": 7} | style
    return line(x, y, name, colour) | {"mode": "markers", "marker": marker}


def figure(traces: Iterable[Trace], *axes: str | dict[str, Any], **layout: Any) -> Figure:
    """`axes` are x and then y, each as its title or as an `axis`."""
    for name, given in zip(("xaxis", "yaxis"), axes, strict=False):
        layout[name] = axis(given) if isinstance(given, str) else given
    plain = {
        "height": 380,
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "margin": {"l": 10, "r": 16, "t": 10, "b": 10},
        "paper_bgcolor": PAPER,
        "plot_bgcolor": PAPER,
        "hovermode": "closest",
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    }
    return {"data": list(traces), "layout": plain | layout}
