"""Figures of one dataset at a time: ranges, heatmaps, parallel categories, variance."""

import math

import numpy as np
import pandas as pd

from nlitune.analysis import spread
from nlitune.analysis.baselines import BASELINES
from nlitune.analysis.pairs import ALL
from nlitune.analysis.setups import Setup
from nlitune.analysis.variance import INTERACTIONS, NOISE, pooled
from nlitune.report.figures import style
from nlitune.report.figures.style import Figure, Panels, axis, figure, percents, text, texts
from nlitune.report.heatmap import accuracy_heatmaps

MOST_LABELLED = 10  # a larger heatmap has a colour bar in place of its numbers
_BAR_BELOW = {"orientation": "h", "y": -0.02, "yanchor": "top", "lenmode": "pixels", "len": 220}
_GROUPS = {"all": "all cells", "best": "best 15%", "worst": "worst 15%"}


def ranges(setup: Setup) -> Panels:
    """Every cell of each study on one line, with the dev winner and the baselines."""
    colours = style.colours(setup.trials["model"])
    for dataset, cells in setup.scored.groupby("dataset"):
        studies = cells.groupby(["model", "embedding"])
        cells = cells.assign(row=studies.ngroup(), shown=100 * cells["test_accuracy"])
        traces = [
            style.marks(rows["shown"], rows["row"], model, colours[model], opacity=0.5, size=8)
            | {"text": texts(rows["point"]), "hoverinfo": "x+text", "showlegend": False}
            for model, rows in cells.groupby("model")
        ]
        best = cells.dropna(subset="dev_rank").sort_values("dev_rank").drop_duplicates("row")
        ring = {"symbol": "circle-open", "size": 15, "line": {"width": 1.5}}
        traces.append(
            style.marks(best["shown"], best["row"], "best on dev", style.INK, **ring)
            | {"hoverinfo": "skip"}
        )
        trials = setup.complete[setup.complete["dataset"] == dataset]
        for (system, name), dash in zip(BASELINES.items(), ("dot", "dash"), strict=True):
            if pd.notna(level := 100 * trials[f"{system}_test_accuracy"].mean()):
                ends = [-0.5, studies.ngroups - 0.5]
                rule = style.line([level] * 2, ends, name, style.GREY, dash=dash, width=1.5)
                # Unseen markers make Plotly leave room between the line and the axis.
                traces.append(
                    rule | {"mode": "lines+markers", "marker": {"color": "rgba(0,0,0,0)"}}
                )
        y = style.rows_axis([" · ".join(names) for names in studies.groups])
        yield dataset, figure(traces, "Test accuracy (%)", y, height=110 + 28 * studies.ngroups)


def heatmaps(setup: Setup) -> Panels:
    """The thesis's figures 5.13 to 5.15."""
    datasets = setup.scored["dataset"] if setup.sampler == "grid" else ()
    for dataset, heatmap in accuracy_heatmaps(setup, datasets, most_levels=math.inf).items():
        look: style.Trace = {"colorscale": style.SCALE}
        if max(len(heatmap.across.starts), len(heatmap.down.starts)) > MOST_LABELLED:
            look |= {
                "showscale": True,
                "texttemplate": "",
                "colorbar": style.colour_bar("Test accuracy (%)"),
            }
        yield dataset, heatmap.figure(look, height=300)


def parallel_categories(setup: Setup) -> Panels:
    """The thesis's figures 5.1 to 5.9."""
    for dataset, cells in setup.scored.groupby("dataset"):
        if len(cells) < 2:
            continue
        factors = spread.factor_levels(cells)
        if (varied := factors.nunique() > 1).sum() >= 2:
            factors = factors.loc[:, varied]
        for name, group in spread.extremes(cells).items():
            group = group.sort_values("test_accuracy")
            trace = {
                "type": "parcats",
                "dimensions": [_dimension(labels[group.index]) for _, labels in factors.items()],
                "line": {
                    "color": percents(group["test_accuracy"]),
                    "colorscale": style.SCALE,
                    "colorbar": style.colour_bar("Test accuracy (%)", "bottom") | _BAR_BELOW,
                    "shape": "hspline",
                },
                "hoverinfo": "count+probability",
                "tickfont": {"size": 11},
                "labelfont": {"size": 11},
            }
            # Plotly leaves 40 pixels for the outer labels. Where the page is narrower, it scrolls.
            left, right = (
                max(0, 7 * max(map(len, factors.iloc[:, side].cat.categories)) - 34)
                for side in (0, -1)
            )
            room = {"least_width": left + right + 84 * factors.shape[1] - 20}
            margin = {"l": left, "r": right, "t": 36, "b": 70}
            chart = figure([trace], height=460, margin=margin, showlegend=False, meta=room)
            yield f"{dataset}: {_GROUPS[name]} (n = {len(group)})", chart


def variance(table: pd.DataFrame) -> Panels:
    """Main effects in colour and the rest in grey, for whole datasets and for their studies."""
    table = pooled(table).dropna(subset="share")
    greys = {INTERACTIONS: "#98a2b3", NOISE: "#dde1e8"}
    colours = style.colours(set(table["term"]) - set(greys)) | greys
    whole = table["model"] == ALL
    if whole.any():
        yield "each dataset", _shares(table[whole], table["dataset"], colours)
    for dataset, rows in table[~whole].groupby("dataset"):
        names = rows["model"] + " · " + rows["embedding"]
        yield f"{dataset}: each search", _shares(rows, names, colours)


def _dimension(labels: pd.Series) -> dict[str, object]:
    counts = labels.value_counts(sort=False)
    present = np.flatnonzero(counts).tolist()
    return {
        "label": text(labels.name),
        "values": labels.cat.codes.tolist(),
        "categoryarray": present,
        "ticktext": texts(counts.index[present]),
    }


def _shares(rows: pd.DataFrame, names: pd.Series, colours: dict[str, str]) -> Figure:
    shares = rows["share"].groupby([names, rows["term"]]).sum().unstack()
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": text(term),
            "x": percents(shares[term]),
            "y": list(range(len(shares))),
            "marker": {"color": colour},
            "text": [f"{share:.0%}" if share >= 0.04 else "" for share in shares[term]],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "hoverinfo": "x+name",
        }
        for term, colour in colours.items()
        if term in shares
    ]
    x, y = axis("Share of the variance (%)", range=[0, 100]), style.rows_axis(shares.index)
    chart = figure(traces, x, y, height=100 + 32 * len(shares), barmode="stack")
    chart["layout"]["legend"] |= {"traceorder": "normal"}
    return chart
