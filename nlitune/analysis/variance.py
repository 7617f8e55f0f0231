"""Which factor matters: the exact split of a full factorial grid's variance."""

import itertools

import numpy as np
import pandas as pd

from nlitune.analysis.pairs import ALL
from nlitune.analysis.points import varying
from nlitune.analysis.setups import CELL, SEARCH, Setup

INTERACTIONS = "interactions"
HIGHER = "higher interactions"
NOISE = "seed noise"


def variance(setup: Setup) -> pd.DataFrame:
    """The split for each dataset as a whole, and for each of its studies."""
    if setup.sampler != "grid":
        return pd.DataFrame()
    deviations = setup.runs["test_accuracy"] - setup.runs.groupby(CELL)["test_accuracy"].transform(
        "mean"
    )
    noise = (deviations**2).groupby([setup.runs[key] for key in CELL]).mean().rename("noise")
    cells = setup.cells.join(noise, on=CELL)
    groups = [((dataset, ALL, ALL), rows) for dataset, rows in cells.groupby("dataset")]
    return pd.DataFrame(
        dict(zip(SEARCH, names, strict=True)) | {"n": rows["test_accuracy"].count()} | term
        for names, rows in (*groups, *cells.groupby(SEARCH))
        for term in _split(rows)
    )


def pooled(table: pd.DataFrame) -> pd.DataFrame:
    """A table of `variance` with all interactions as one term."""
    term = table["term"].mask(table["term"].str.contains(f" × |^{HIGHER}$"), INTERACTIONS)
    return (
        table.assign(term=term).groupby([*SEARCH, "term"], as_index=False)["share"].sum(min_count=1)
    )


def _split(cells: pd.DataFrame) -> list[dict[str, object]]:
    """Each term's share of the total sum of squares of test accuracy.

    Main effects and two-way interactions are listed, and the rest is one term. Seed noise is a
    term where every cell has the same number of seeds, and more than one.
    """
    factors = pd.concat([cells[["model", "embedding"]], varying(cells)], axis=1)
    codes = {
        name: pd.factorize(values, use_na_sentinel=False)[0]
        for name, values in factors.items()
        if values.nunique() > 1
    }
    shape = tuple(int(code.max()) + 1 for code in codes.values())
    if not codes:
        return [{"note": "undefined: no factor varies"}]
    if cells["test_accuracy"].count() != np.prod(shape, dtype=float) or len(cells) > np.prod(shape):
        return [{"note": "undefined: the complete cells are not a full factorial grid"}]
    if np.ptp(cells["test_accuracy"]) == 0:
        return [{"note": "undefined: constant scores"}]
    grid = np.empty(shape)
    grid[tuple(codes.values())] = cells["test_accuracy"] - cells["test_accuracy"].mean()

    def explained(*axes: int) -> float:
        others = tuple(set(range(grid.ndim)) - set(axes))
        return float((grid.mean(axis=others) ** 2).mean())

    names = list(codes)
    terms = {name: explained(axis) for axis, name in enumerate(names)}
    for (i, first), (j, second) in itertools.combinations(enumerate(names), 2):
        terms[f"{first} × {second}"] = explained(i, j) - terms[first] - terms[second]
    if grid.ndim > 2:
        terms[HIGHER] = float(grid.var()) - sum(terms.values())
    if cells["seeds"].min() == cells["seeds"].max() > 1:
        terms[NOISE] = cells["noise"].mean()
    total = sum(terms.values())
    return [{"term": term, "share": max(0.0, part / total)} for term, part in terms.items()]
