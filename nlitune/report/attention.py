"""A model's attention for one pair, as in figure 1 of the CALYPSO report."""

import pandas as pd
import plotly.graph_objects as go

from nlitune.report.figures.style import text, texts

_CELL = 34  # pixels


def attention_figure(weights: pd.DataFrame, *, title: str = "") -> go.Figure:
    """A heatmap of `TrainedModel.attention`: the premise down, the hypothesis across."""
    premise, hypothesis = (texts(words) for words in (weights.index, weights.columns))
    # CALYPSO's weights may be negative. A fixed scale lets two pairs be compared.
    is_signed = bool((weights.to_numpy() < 0).any())
    figure = go.Figure(
        go.Heatmap(
            z=weights.to_numpy().tolist(),
            text=[[f"{p} → {h}" for h in hypothesis] for p in premise],
            hovertemplate="%{text}: %{z:.3f}<extra></extra>",
            colorscale="RdBu" if is_signed else "Blues",
            zmin=-1 if is_signed else 0,
            zmax=1,
            xgap=1,
            ygap=1,
            colorbar={"title": "Weight", "thickness": 14},
        )
    )
    # The axes count positions, since as categories a repeated word would fold into one row.
    for update, name, words in (
        (figure.update_xaxes, "Hypothesis", hypothesis),
        (figure.update_yaxes, "Premise", premise),
    ):
        update(
            title=name,
            tickmode="array",
            tickvals=list(range(len(words))),
            ticktext=words,
            automargin=True,
            showgrid=False,
            zeroline=False,
        )
    figure.update_yaxes(autorange="reversed")
    return figure.update_layout(
        template="plotly_white",
        title=text(title),
        width=max(600, 280 + _CELL * len(hypothesis)),
        height=max(360, 200 + _CELL * len(premise)),
    )
