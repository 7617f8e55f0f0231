"""How much of a range or a correlation is seed noise."""

import itertools
import math
from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from nlitune.analysis.correlation import spearman
from nlitune.analysis.curves import Floats
from nlitune.analysis.pairs import DatasetPair, MatchedCells
from nlitune.analysis.setups import CELL, SEARCH, Setup

ONE_SEED = "undefined: one seed only"


def seed_noise(setup: Setup) -> pd.DataFrame:
    """Each search's range, with Tukey's 95% interval from the spread between seeds.

    Tukey's intervals hold for every difference between cells at once, so they hold for the
    largest. `noise_range` is the half-width: a smaller range is within what seeds alone give.
    `seed_sd` pools the cells, so a few erratic ones can raise it far above `median_sd`.
    """
    rows = []
    for names, runs in setup.runs.groupby(SEARCH):
        table = runs.pivot(index="point", columns="seed", values="test_accuracy")
        means, counts = table.mean(axis=1), table.count(axis=1)
        spread, freedom = means.max() - means.min(), int((counts - 1).sum())
        row = dict(zip(SEARCH, names, strict=True))
        row |= {"n": len(table), "seeds": table.shape[1], "range": spread}
        row["capped"] = runs["capped"].mean()
        if freedom == 0:
            rows.append(row | {"note": ONE_SEED})
            continue
        deviation = math.sqrt(np.nansum(table.sub(means, axis=0) ** 2) / freedom)
        row |= {"seed_sd": deviation, "median_sd": table.std(axis=1).median()}
        if len(table) < 2 or freedom < 2:
            rows.append(row | {"note": "undefined: too few repeated cells"})
            continue
        repeats = stats.hmean([counts[means.idxmin()], counts[means.idxmax()]])
        noise = _studentized_range(len(table), freedom) * deviation / math.sqrt(repeats)
        seed_pairs = itertools.combinations(table.to_numpy().T, 2)
        row |= {
            "noise_range": noise,
            "range_low": max(0.0, spread - noise),
            "range_high": spread + noise,
            "rho_seeds": _mean(spearman(*both).rho for both in seed_pairs),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def ceilings(setup: Setup, pairs: list[DatasetPair]) -> pd.DataFrame:
    """√(ρ_AA · ρ_BB), about the highest ρ that seed noise allows between single runs.

    It stands beside `rho_single`, the mean ρ between single seeds of the two datasets. Both are
    over the cells that have two seeds or more on each dataset.
    """
    by_seed = setup.runs.pivot(index=CELL, columns="seed", values="test_accuracy")
    scores = by_seed.reindex(pd.MultiIndex.from_frame(setup.cells[CELL])).to_numpy(float)
    rows = []
    for pair in pairs:
        for scope in pair.scopes():
            repeated = np.minimum(*scope.scores("seeds")) >= 2
            row = pair.names | {"model": scope.model}
            if repeated.any():
                narrowed = MatchedCells(scope.model, scope.rows[repeated], scope.pooled)
                rows.append(row | _ceiling(narrowed, scores))
            else:
                rows.append(row | {"n": 0, "note": ONE_SEED})
    return pd.DataFrame(rows)


def _ceiling(scope: MatchedCells, scores: Floats) -> dict[str, object]:
    # scores: (cells, seeds); a and b: a list of (rows,) for each seed that the dataset ran
    a, b = (
        [seed for seed in scores[scope.rows[side]].T if np.isfinite(seed).any()]
        for side in ("row_a", "row_b")
    )
    rho_aa, rho_bb = (
        _mean(scope.correlate(*both).rho for both in itertools.combinations(seeds, 2))
        for seeds in (a, b)
    )
    across = pd.Series([scope.correlate(*both).rho for both in itertools.product(a, b)])
    row = {
        "n": scope.rows["point"].nunique() if scope.pooled else len(scope.rows),
        "capped": pd.Series(np.concatenate(scope.scores("capped"))).mean(),
        "rho_aa": rho_aa,
        "rho_bb": rho_bb,
        "rho_single": across.mean(),
        "rho_single_low": across.min(),
        "rho_single_high": across.max(),
    }
    if rho_aa > 0 and rho_bb > 0:
        return row | {"ceiling": math.sqrt(rho_aa * rho_bb)}
    if math.isnan(rho_aa + rho_bb):
        return row | {"note": "undefined: too few repeated cells, or constant scores"}
    return row | {"note": "undefined: a seed-to-seed correlation is not positive"}


def _mean(correlations: Iterable[float]) -> float:
    """The mean of the correlations that are defined."""
    return pd.Series(list(correlations), dtype=float).mean()


@cache
def _studentized_range(groups: int, freedom: int) -> float:
    return float(stats.studentized_range.ppf(0.95, groups, freedom))
