"""A model's attention for one pair, as in figure 1 of the CALYPSO report."""

import itertools

import pandas as pd
import plotly.graph_objects as go

from nlitune.report.figures import style
from nlitune.report.heatmap import Axis, Heatmap, Square

_SQUARE = 34  # pixels


def attention_figure(weights: pd.DataFrame, *, title: str = "") -> go.Figure:
    """A heatmap of `TrainedModel.attention`: the premise down, the hypothesis across."""
    down, across = Axis("Premise", list(weights.index)), Axis("Hypothesis", list(weights.columns))
    values = weights.to_numpy().tolist()
    squares = {
        (y, x): Square(values[y][x], hint=f"{p} → {h}: {values[y][x]:.3f}")
        for (y, p), (x, h) in itertools.product(enumerate(down.labels), enumerate(across.labels))
    }
    # CALYPSO's weights may be negative. A fixed scale lets two pairs be compared.
    low, scale = (-1, "RdBu") if weights.min(axis=None) < 0 else (0, "Blues")
    figure = Heatmap(across, down, squares, low=low).figure(
        {"colorscale": scale, "showscale": True, "colorbar": style.colour_bar("Weight")},
        title=style.text(title),
        margin={"t": 60 if title else 20},
        width=max(600, 280 + _SQUARE * weights.shape[1]),
        height=max(360, 200 + _SQUARE * len(weights)),
    )
    return go.Figure(figure).update_yaxes(autorange="reversed")
