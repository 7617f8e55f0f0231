"""Figures of two datasets at a time."""

import numpy as np
import pandas as pd

from nlitune.analysis.pairs import ALL, match_datasets
from nlitune.analysis.setups import Setup
from nlitune.report.figures import style
from nlitune.report.figures.style import Panels, axis, figure, numbers, texts

_PAIR = ["dataset_a", "dataset_b"]
_MEANS = "cell means"
_CHOICES = {
    "regret": ("borrowed", "diamond"),
    "random_regret": ("random cell", "x"),
    "rule_regret": ("rule", "square-open"),
}
_ZERO_LINE = {"zeroline": True, "zerolinecolor": style.GREY}


def correlations(spearman: pd.DataFrame) -> Panels:
    """Each ρ with its interval, beside ρ over the converged cells."""
    for (a, b), rows in spearman.groupby(_PAIR):
        if rows["rho"].isna().all():
            continue
        y = np.arange(len(rows))
        interval = {
            "array": numbers(rows["rho_high"] - rows["rho"]),
            "arrayminus": numbers(rows["rho"] - rows["rho_low"]),
            "thickness": 1.5,
            "width": 0,
        }
        traces = [
            style.marks(rows["rho"], y, "ρ", style.PALETTE[0], size=9) | {"error_x": interval}
        ]
        if (rows["capped"] > 0).any() and rows["rho_converged"].notna().any():
            converged = (rows["rho_converged"], y, "converged only", style.PALETTE[1])
            traces.append(style.marks(*converged, symbol="diamond-open", size=9))
        models = rows["model"].replace(ALL, _MEANS)
        labels = [f"{name} ({n})" for name, n in zip(models, rows["n"], strict=True)]
        traces = [trace | {"hoverinfo": "x+name"} for trace in traces]
        height = 110 + 30 * len(rows)
        yield f"{a} × {b}", figure(traces, _rho_axis(), style.rows_axis(labels), height=height)


def scatters(setup: Setup, regression: pd.DataFrame) -> Panels:
    """The thesis's figures 5.10 to 5.12."""
    colours = style.colours(setup.trials["model"])
    lines = regression.set_index([*_PAIR, "model"]).to_dict("index")
    for pair in match_datasets(setup):
        traces = []
        for scope in pair.by_model():
            rows = scope.rows.dropna(subset=["test_accuracy_a", "test_accuracy_b"])
            if rows.empty:
                continue
            x, y = 100 * rows["test_accuracy_a"], 100 * rows["test_accuracy_b"]
            fit, colour = lines[pair.dataset_a, pair.dataset_b, scope.model], colours[scope.model]
            name = scope.model + ("" if fit["note"] else f" (R² {fit['r2']:.0%})")
            ends = np.array([x.min(), x.max()])
            traces += [
                style.marks(x, y, name, colour, opacity=0.55, size=6)
                | {"text": texts(rows["embedding"] + ", " + rows["point"]), "legendgroup": name}
                | {"hoverinfo": "x+y+text"},
                style.line(ends, fit["slope"] * ends + 100 * fit["intercept"], name, colour)
                | {"showlegend": False, "legendgroup": name, "hoverinfo": "skip"},
            ]
        if traces:
            titles = (f"Test accuracy on {name} (%)" for name in pair.names.values())
            yield " × ".join(pair.names.values()), figure(traces, *titles, height=400)


def by_cap(table: pd.DataFrame, colours: dict[str, str]) -> Panels:
    """ρ against the epoch cap, over the share of cells that were still improving."""
    for (a, b), rows in table.groupby(_PAIR):
        if rows["rho"].isna().all():
            continue
        means = rows[rows["model"] == ALL]
        shade = style.line(means["cap"], means["improving"], "share still improving", style.FAINT)
        traces = [
            shade | {"fill": "tozeroy", "fillcolor": "rgba(152,162,179,0.15)", "showlegend": False}
        ]
        traces += [
            style.line(own["cap"], own["rho"], model, colours[model], width=1.5)
            for model, own in rows[rows["model"] != ALL].groupby("model")
            if rows["model"].nunique() > 2
        ]
        traces.append(
            style.line(means["cap"], means["rho"], _MEANS, style.INK, width=3)
            | {"mode": "lines+markers"}
        )
        yield f"{a} × {b}", figure(traces, _cap_axis(means["cap"]), _rho_axis())


def by_setup(table: pd.DataFrame) -> Panels:
    """ρ of test accuracy against the caps that really ran, a line for each model × embedding."""
    table = table.dropna(subset="max_epochs")
    names = table["model"] + " · " + table["embedding"]
    if table["protocol"].nunique() > 1:
        names += " · " + table["protocol"]
    table = table.assign(name=names)
    colours = style.colours(table["name"])
    for (a, b), rows in table.groupby(_PAIR):
        traces = [
            style.line(own["max_epochs"], own["rho"], name, colours[name])
            | {"mode": "lines+markers"}
            for name, own in rows.sort_values("max_epochs").groupby("name")
        ]
        yield f"{a} × {b}", figure(traces, _cap_axis(rows["max_epochs"]), _rho_axis())


def regret(table: pd.DataFrame) -> Panels:
    """Each search's regret, and the means of the borrowed winner, the rule and a random cell."""
    table = table.dropna(subset="regret")
    if table.empty:
        return
    # With many datasets, a row for each direction would fill pages: one for each target, then.
    many = table["target"].nunique() > 4
    direction = ("any" if many else table["source"]) + " → " + table["target"]
    groups = table.groupby(direction)
    means = 100 * groups[list(_CHOICES)].mean().dropna(axis=1, how="all")
    traces = [
        style.marks(means[column], range(len(means)), name, colour, size=12, symbol=symbol)
        for (column, (name, symbol)), colour in zip(_CHOICES.items(), style.PALETTE, strict=False)
        if column in means
    ]
    if not many:
        each = (100 * table["regret"], groups.ngroup(), "one search", style.GREY)
        labels = texts(table["model"] + " · " + table["embedding"])
        traces.insert(0, style.marks(*each, opacity=0.3) | {"text": labels})
    traces = [trace | {"hoverinfo": "x+text+name"} for trace in traces]
    x = axis("Test accuracy lost (points)", **_ZERO_LINE)
    yield "", figure(traces, x, style.rows_axis(means.index), height=110 + 32 * len(means))


def _rho_axis() -> dict[str, object]:
    return axis("Spearman's ρ", range=[-1.05, 1.05], dtick=0.5, **_ZERO_LINE)


def _cap_axis(tried: pd.Series) -> dict[str, object]:
    """Labels for the last cap, and for each earlier one that is far enough from the next."""
    caps = sorted(set(tried.tolist()))
    ticks = caps[-1:]
    for cap in reversed(caps):
        if cap * (2.1 if caps[-1] > 100 else 1.4) <= ticks[-1]:
            ticks.append(cap)
    return axis("Epoch cap", type="log", tickvals=ticks)
