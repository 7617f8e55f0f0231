"""Figures of the search itself: budgets, replays, real searches and surfaces."""

import itertools
from collections.abc import Sequence

import pandas as pd

from nlitune.analysis.points import numeric, varying
from nlitune.analysis.searches import search_progress
from nlitune.analysis.setups import STUDY, Setup
from nlitune.analysis.surface import Axis, Surface, surface
from nlitune.metrics import Metric
from nlitune.report.figures import style
from nlitune.report.figures.style import Figure, Panels, axis, figure, numbers, percents, texts
from nlitune.results.ranking import ranked

_REPLAYS = {"orders": r"^\w+$", "pruners": r"^random|^tpe \+", "cohorts": r"^grid|^cohort"}


def budget(table: pd.DataFrame, colours: dict[str, str]) -> Panels:
    """Each model's expected best dev accuracy, averaged over its studies of the fullest size."""
    table = table.dropna(subset="dev_accuracy")
    table = table[
        (table["n"] > 1) & (table["n"] == table.groupby(["dataset", "model"])["n"].transform("max"))
    ]
    for dataset, rows in table.groupby("dataset"):
        means = 100 * rows.groupby(["model", "trials"])["dev_accuracy"].mean()
        traces = [
            style.line(means[model].index, means[model], model, colours[model])
            for model in means.index.unique("model")
        ]
        yield dataset, figure(traces, "Trials", "Expected best dev accuracy (%)", height=340)


def replay(table: pd.DataFrame, metric: Metric) -> Panels:
    """For each dataset: the orders alone, the pruners on single trials, and those on a cohort."""
    for dataset, rows in table.groupby("dataset"):
        # The first few percent are all alike, and would flatten the rest.
        early = rows[(rows["strategy"] == "random") & (rows["budget"] >= 0.06)]["loss_regret"].max()
        for kind, pattern in _REPLAYS.items():
            shown = rows[rows["strategy"].str.contains(pattern)]
            colours = style.colours(shown["strategy"])
            traces = []
            for name, own in shown.groupby("strategy", sort=False):
                points, dash = (100 * own["budget"], own["loss_regret"]), "dash" * ("tpe" in name)
                traces.append(style.line(*points, name, colours[name], dash=dash or "solid"))
            y = axis(f"Gap to the {metric.superlative} {metric.title}")
            if early > 0 and kind != "cohorts":
                y["range"] = [-0.02 * early, 1.3 * early]
            yield f"{dataset}: {kind}", figure(traces, "Epochs spent (% of the grid's)", y)


def real_searches(setups: list[Setup], searches: pd.DataFrame) -> Panels:
    """Each grid with the real searches that are comparable with it."""
    named = {setup.name: setup for setup in setups}

    def progress(setup: str, study: str, name: str, colour: str) -> style.Trace:
        trace = style.line(*search_progress(named[setup], study), name, colour, shape="hv")
        return trace | {"mode": "lines+markers", "marker": {"size": 5}}

    compared = searches[(searches["grid_study"] != "") & (searches["epochs"] > 0)]
    for (setup, grid), rows in compared.groupby(["grid_setup", "grid_study"]):
        colours = style.colours([grid, *rows["study"]])
        traces = [progress(setup, grid, "grid", colours[grid])]
        traces += [progress(r.setup, r.study, r.study, colours[r.study]) for r in rows.itertuples()]
        x, y = axis("Epochs spent", rangemode="tozero"), f"Best {named[setup].metric.title} so far"
        yield grid, figure(traces, x, y, height=340)


def surfaces(setup: Setup, axes: Sequence[str] | None) -> Panels:
    """For a random or TPE study, each pair of parameters; or just `axes`, for a grid too."""
    if setup.sampler == "grid" and not axes:
        return
    score = "dev_accuracy" if setup.complete["dev_accuracy"].notna().any() else "test_accuracy"
    choices = []
    for names, trials in setup.complete.groupby(STUDY):
        parameters = numeric(varying(trials))
        pairs = [tuple(axes)] if axes else itertools.combinations(parameters, 2)
        choices += [
            (rank, names[-1], trials, parameters[x], parameters[y])
            for rank, (x, y) in enumerate(pairs)
            if x in parameters and y in parameters
        ]
    # Every study's first pair comes before any study's second, in case the page cannot hold all.
    for _, study, trials, x, y in sorted(choices, key=lambda choice: choice[0]):
        if found := surface(x, y, trials[score]):
            label = f"{study}: {x.name} × {y.name} (n = {len(trials)})"
            yield label, surface_figure(found, x, y, trials, score)


def surface_figure(
    found: Surface, x: pd.Series, y: pd.Series, trials: pd.DataFrame, score: str
) -> Figure:
    shown = percents(trials[score])
    low, high = 100 * trials[score].agg(["min", "max"])
    title = f"{score.replace('_', ' ').capitalize()} (%)"
    contour = {
        "type": "contour",
        "x": numbers(found.x.values),
        "y": numbers(found.y.values),
        "z": [percents(row) for row in found.heights.round(4)],
        "colorscale": style.SCALE,
        "colorbar": style.colour_bar(title),
        "zmin": low,
        "zmax": high,
        "contours": {"coloring": "heatmap"},
        "connectgaps": False,
        "ncontours": 10,
        "line": {"width": 0.5, "color": "rgba(255,255,255,0.5)"},
        "hoverinfo": "skip",
    }
    outline = {"color": "white", "width": 1.5}
    tried = style.marks(x, y, "trial", style.INK, size=10, line=outline)
    tried["marker"] |= {"color": shown, "colorscale": style.SCALE, "cmin": low, "cmax": high}
    tried |= {
        "text": texts(f"{p}: {s:.1%}" for p, s in zip(trials["point"], trials[score], strict=True)),
        "hoverinfo": "text",
        "cliponaxis": False,
        "showlegend": False,
    }
    traces = [contour, tried]
    if len(best := ranked(trials).index[:1]):
        ring = {"symbol": "circle-open", "size": 20, "line": {"width": 2.5}}
        traces.append(
            style.marks(x[best], y[best], "best on dev", style.PALETTE[1], **ring)
            | {"hoverinfo": "skip", "cliponaxis": False}
        )
    return figure(traces, _scale(found.x), _scale(found.y), height=460)


def _scale(along: Axis) -> dict[str, object]:
    if along.log:
        return axis(along.name, **style.log_ticks(along.values[0], along.values[-1]))
    return axis(along.name, exponentformat="e")
