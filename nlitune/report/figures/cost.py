"""The leaderboard's accuracy against its cost."""

import pandas as pd

from nlitune.report.figures import style
from nlitune.report.figures.style import Panels, axis, figure, percents, texts


def accuracy_against_cost(entries: pd.DataFrame) -> Panels:
    """For each dataset, each entry's mean ± SD over the time of its search, or else its epochs."""
    cost, title = "search_seconds", "Seconds of search"
    if not (entries[cost] > 0).any():
        cost, title = "epochs", "Epochs of search"
    for dataset, rows in (
        entries[entries[cost] > 0].dropna(subset="test_accuracy").groupby("dataset")
    ):
        colours = style.colours(rows["model"])
        traces = [
            style.marks(own[cost], 100 * own["test_accuracy"], model, colours[model], size=10)
            | {"text": texts(own["system"]), "hoverinfo": "x+y+text"}
            | {"error_y": {"array": percents(own["test_accuracy_sd"]), "width": 0}}
            for model, own in rows.groupby("model")
        ]
        x = axis(title, **style.log_ticks(rows[cost].min(), rows[cost].max()))
        yield (
            dataset,
            figure(traces, x, "Test accuracy (%)", height=max(340, 260 + 20 * len(traces))),
        )
