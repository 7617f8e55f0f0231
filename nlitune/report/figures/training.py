"""Learning curves side by side (the CALYPSO report's figures 6 and 7)."""

import numpy as np
import pandas as pd

from nlitune.analysis.curves import Curves
from nlitune.metrics import METRICS
from nlitune.report.figures import style
from nlitune.report.figures.style import Panels, axis, figure

MOST_POINTS = 300
LINEAR_UP_TO = 100


def learning_curves(winners: pd.DataFrame, curves: Curves) -> Panels:
    """For each dataset, the training loss and the objective of each model's best trial."""
    winners = winners.assign(epochs=0, stored_in=winners.get("stored_in", winners["study"]))
    colours = style.colours(winners["model"])
    best_of_model = winners.drop_duplicates(["dataset", "metric", "model"])
    for (dataset, metric), rows in best_of_model.groupby(["dataset", "metric"]):
        traces = []
        for model, curve in zip(rows["model"], curves.of(rows), strict=True):
            if curve is None:
                continue
            best, colour = int(curve.lowest.argmin()), colours[model]
            spaced = np.geomspace(1, len(curve.epochs), MOST_POINTS).round().astype(int)
            kept = np.union1d(spaced - 1, best)
            right = {"xaxis": "x2", "yaxis": "y2", "showlegend": False}
            own = [
                style.line(curve.epochs[kept], curve.train_loss[kept], model, colour),
                style.line(curve.epochs[kept], curve.objective[kept], model, colour) | right,
                style.marks(curve.epochs[[best]], curve.objective[[best]], model, colour, size=9)
                | right,
            ]
            traces += [trace | {"legendgroup": model} for trace in own]
        if traces:
            longest = max(trace["x"][-1] for trace in traces)
            scale = {"tickformat": "d", "dtick": 1 if longest < 10 else None}
            if longest > LINEAR_UP_TO:
                scale = style.log_ticks(1, longest)
            chart = figure(traces, axis("Epoch", domain=[0, 0.4], **scale), "Training loss")
            chart["layout"]["xaxis2"] = axis("Epoch", domain=[0.6, 1], anchor="y2", **scale)
            chart["layout"]["yaxis2"] = axis(f"Dev {METRICS[metric].noun}", anchor="x2")
            yield dataset + f" by {metric}" * (winners["metric"].nunique() > 1), chart
