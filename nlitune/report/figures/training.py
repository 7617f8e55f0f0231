"""Learning curves side by side (the CALYPSO report's figures 6 and 7)."""

import numpy as np
import pandas as pd

from nlitune.analysis.curves import Curves
from nlitune.report.figures import style
from nlitune.report.figures.style import Panels, axis, figure

MOST_POINTS = 300
LINEAR_UP_TO = 100


def loss_curves(winners: pd.DataFrame, curves: Curves) -> Panels:
    """For each dataset, the training loss and the dev loss of each model's best trial."""
    winners = winners.assign(epochs=0, stored_in=winners.get("stored_in", winners["study"]))
    colours = style.colours(winners["model"])
    for dataset, rows in winners.drop_duplicates(["dataset", "model"]).groupby("dataset"):
        traces = []
        for model, curve in zip(rows["model"], curves.of(rows), strict=True):
            if curve is None:
                continue
            best, colour = int(curve.lowest.argmin()), colours[model]
            spaced = np.geomspace(1, len(curve.dev_loss), MOST_POINTS).round().astype(int)
            kept = np.union1d(spaced - 1, best)
            right = {"xaxis": "x2", "yaxis": "y2", "showlegend": False}
            own = [
                style.line(curve.epochs[kept], curve.train_loss[kept], model, colour),
                style.line(curve.epochs[kept], curve.dev_loss[kept], model, colour) | right,
                style.marks(curve.epochs[[best]], curve.dev_loss[[best]], model, colour, size=9)
                | right,
            ]
            traces += [trace | {"legendgroup": model} for trace in own]
        if traces:
            longest = max(trace["x"][-1] for trace in traces)
            scale = {"tickformat": "d", "dtick": 1 if longest < 10 else None}
            if longest > LINEAR_UP_TO:
                scale = style.log_ticks(1, longest)
            yield (
                dataset,
                figure(
                    traces,
                    height=360,
                    xaxis=axis("Epoch", domain=[0, 0.4], **scale),
                    yaxis=axis("Training loss"),
                    xaxis2=axis("Epoch", domain=[0.6, 1], anchor="y2", **scale),
                    yaxis2=axis("Dev loss", anchor="x2"),
                ),
            )
