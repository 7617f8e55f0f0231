"""How far test accuracy spreads within one dataset, and where the best and the worst lie."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from nlitune.analysis.baselines import MARGIN
from nlitune.analysis.correlation import adjusted_means
from nlitune.analysis.points import levels, numeric, value_text, varying
from nlitune.analysis.setups import SEARCH, Setup

EXTREME_SHARE = 0.15
MOST_LEVELS = 10


def ranges(setup: Setup) -> pd.DataFrame:
    """The thesis's tables 5.1 to 5.3: the worst and best cell of each model × embedding.

    `gain` is the dev winner's lead over the median cell. There and in `useful_range`, a cell below
    the majority class counts as level with it, since anyone can have that score for nothing.
    """
    cells = setup.cells.sort_values("dev_rank", kind="stable")
    useful = cells["test_accuracy"].clip(lower=cells["majority"])
    cells = cells.assign(
        settled=cells["test_accuracy"].where(cells["converged"] == 1),
        useful=useful,
        chosen=useful.where(cells["dev_rank"].notna()),
    )
    table = cells.groupby(SEARCH, as_index=False).agg(
        worst=("test_accuracy", "min"),
        best=("test_accuracy", "max"),
        n=("test_accuracy", "count"),
        started=("test_accuracy", "size"),
        capped=("capped", "mean"),
        n_converged=("settled", "count"),
        range_converged=("settled", lambda scores: scores.max() - scores.min()),
        useful_range=("useful", lambda scores: scores.max() - scores.min()),
        median=("useful", "median"),
        chosen=("chosen", "first"),
    )
    return table.assign(
        range_converged=table["range_converged"].round(12).where(table["n_converged"] > 1),
        range=(table["best"] - table["worst"]).round(12).where(table["n"] > 1),
        useful_range=table["useful_range"].where(table["n"] > 1),
        gain=(table["chosen"] - table["median"]).where(table["n"] > 1),
        left_out=table["started"] - table["n"],
        note=np.where(table["n"] > 1, "", "undefined: fewer than 2 complete cells"),
    )


def range_summary(setup: Setup, ranges: pd.DataFrame) -> pd.DataFrame:
    """Each dataset's mean, median and largest range, beside the range over all its cells."""
    studies = ranges.groupby("dataset").agg(
        studies=("range", "count"),
        mean_range=("range", "mean"),
        median_range=("range", "median"),
        largest_range=("range", "max"),
        useful_range=("useful_range", "mean"),
        gain=("gain", "mean"),
        n_converged=("n_converged", "sum"),
        range_converged=("range_converged", "mean"),
    )
    scored = setup.scored
    above = (scored["test_accuracy"] > scored["majority"] + MARGIN).where(
        scored["majority"].notna()
    )
    by_dataset = scored.assign(above=above.astype(float)).groupby("dataset")
    cells = by_dataset.agg(
        majority=("majority", "first"),
        above_majority=("above", "mean"),
        n=("test_accuracy", "size"),
        worst=("test_accuracy", "min"),
        best=("test_accuracy", "max"),
        capped=("capped", "mean"),
        unconverged=("converged", lambda flags: 1 - flags.mean()),
    )
    return cells.join(studies).reset_index()


def extremes(cells: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """All cells, the best 15% and the worst 15%. Cells that tie at a cut are all inside it."""
    scores = cells["test_accuracy"]
    count = math.ceil(round(EXTREME_SHARE * len(cells), 9))
    return {
        "all": cells,
        "best": cells[scores >= scores.nlargest(count).min()],
        "worst": cells[scores <= scores.nsmallest(count).max()],
    }


def factor_levels(cells: pd.DataFrame) -> pd.DataFrame:
    """Model, embedding and each varying parameter as ordered labels; many numbers as quarters."""
    parameters = varying(cells)
    factors = {name: pd.Categorical(cells[name]) for name in ("model", "embedding")}
    for name, values in parameters.items():
        if name in numeric(parameters) and values.nunique() > MOST_LEVELS:
            quarter = pd.qcut(values, 4, labels=False, duplicates="drop")
            ends = values.groupby(quarter).agg(["min", "max"]).map(value_text, digits=3)
            labels = ends.apply(lambda both: " to ".join(both.unique()), axis=1).to_dict()
            values = quarter
        else:
            labels = {level: value_text(level) for level in levels(values)}
        order = list(dict.fromkeys([*labels.values(), "unset"]))
        named = pd.Categorical(values.map(labels).astype(object).fillna("unset"), order)
        factors[name] = named.remove_unused_categories()
    return pd.DataFrame(factors, index=cells.index)


def factor_counts(setup: Setup) -> pd.DataFrame:
    """The counts behind the thesis's figures 5.1 to 5.9."""
    rows = []
    for dataset, cells in setup.scored.groupby("dataset"):
        groups = extremes(cells)
        for factor, labels in factor_levels(cells).items():
            counts = {name: Counter(labels[group.index]) for name, group in groups.items()}
            rows += [
                {"dataset": dataset, "factor": factor, "level": level}
                | {f"in_{name}": counts[name][level] for name in groups}
                | {f"{name}_share": counts[name][level] / len(groups[name]) for name in groups}
                for level in labels.cat.categories
            ]
    return pd.DataFrame(rows)


def point_means(cells: pd.DataFrame) -> pd.DataFrame:
    """One dataset's mean test accuracy at each point, over its models and embeddings."""
    by_point = cells.groupby("point")
    studies = cells.groupby(["model", "embedding"]).ngroup().to_numpy()
    means = adjusted_means(by_point.ngroup().to_numpy(), studies, cells["test_accuracy"].to_numpy())
    table = by_point.agg(values=("values", "first"), n=("point", "size"))
    return table.assign(test_accuracy=means).reset_index()


def cell_means(setup: Setup) -> pd.DataFrame:
    """The numbers of the thesis's heatmaps, figures 5.13 to 5.15."""
    if setup.sampler != "grid" or setup.scored.empty:
        return pd.DataFrame()
    return pd.concat(
        point_means(cells).assign(dataset=dataset)
        for dataset, cells in setup.scored.groupby("dataset")
    )
