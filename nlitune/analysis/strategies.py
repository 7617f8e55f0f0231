"""The grid against random search, TPE and pruning, summed up over many replays."""

import math
import zlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

from nlitune.analysis.curves import Curves, Floats
from nlitune.analysis.points import varying
from nlitune.analysis.replay import Grid, Visit, by_tpe, in_order
from nlitune.analysis.setups import STUDY, Setup
from nlitune.search.samplers import STARTUP_TRIALS
from nlitune.specs.suffixes import PRUNERS

FEWEST_CELLS = 4
BUDGETS = np.arange(1, 51) / 50  # shares of the whole grid's epochs

# By default the seeds share a fixed amount of work, so that a report takes about the same time
# for any number of studies and yet never depends on the clock.
REPLAYED_CELLS = 1800
EPOCHS_OF_A_CELL = 10_000  # a longer curve counts as several cells
MOST_SEEDS = 50

Outcome = dict[str, float | Floats]


def default_seeds(setups: list[Setup]) -> int:
    """How many times to replay each study."""
    lengths = (setup.complete["epochs"].fillna(0) for setup in setups if setup.sampler == "grid")
    cells = sum(int(np.maximum(1, epochs // EPOCHS_OF_A_CELL).sum()) for epochs in lengths)
    return max(1, min(MOST_SEEDS, REPLAYED_CELLS // max(1, cells)))


def replay(setup: Setup, curves: Curves, seeds: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A summary of each strategy on each dataset, and its mean regret by budget.

    Regret is the gap between the best objective seen so far and the whole grid's. For one seed
    every strategy starts from the same random order, so their differences are paired.
    """
    outcomes = [
        {"dataset": names[0], "study": names, "strategy": strategy} | outcome
        for names, grid, listed in (_grids(setup, curves) if seeds else ())
        for strategy, outcome in _replays(
            grid, listed, seeds, zlib.crc32("-".join(map(str, names[:4])).encode())
        )
    ]
    if not outcomes:
        return pd.DataFrame(), pd.DataFrame()
    summary, by_budget = [], []
    for (dataset, strategy), rows in pd.DataFrame(outcomes).groupby(
        ["dataset", "strategy"], sort=False
    ):
        row = {"dataset": dataset, "strategy": strategy, "n": len(rows)}
        regret = pd.DataFrame(list(rows["regret"]), columns=BUDGETS).mean()
        by_budget += [row | {"budget": at, "loss_regret": loss} for at, loss in regret.items()]
        row |= rows[["found_best", "epochs_to_best", "epochs_spent"]].mean().to_dict()
        row |= {f"regret_at_{100 * at:.0f}": regret[at] for at in (0.1, 0.2, 0.5, 1.0)}
        row["epochs_to_best_se"] = rows["epochs_to_best"].sem()
        summary.append(row | {"studies": rows["study"].nunique()})
    return pd.DataFrame(summary), pd.DataFrame(by_budget)


def _grids(setup: Setup, curves: Curves) -> Iterator[tuple[tuple, Grid, list[int]]]:
    """Each unpruned grid that has its curves, with the order in which it lists its cells."""
    if setup.sampler != "grid" or (setup.trials["state"] == "PRUNED").any():
        return
    for names, trials in setup.complete.groupby(STUDY):
        trials = trials.drop_duplicates("point")
        found = [curve for curve in curves.of(trials) if curve is not None]
        lowest = [curve.lowest for curve in found]
        if not FEWEST_CELLS <= len(lowest) == len(trials):
            continue
        cap = trials["max_epochs"].iloc[0]
        horizon = min(map(len, lowest)) if math.isnan(cap) else round(cap / found[0].epochs[0])
        grid = Grid(varying(trials), lowest, horizon)
        if math.isfinite(grid.best):
            yield names, grid, np.lexsort((trials["trial"], trials["cell"])).tolist()


def _replays(grid: Grid, listed: list[int], seeds: int, salt: int) -> Iterator[tuple[str, Outcome]]:
    yield "grid", _outcome(grid, in_order(grid, listed, "none"))
    for pruner in PRUNERS[1:]:
        visits = in_order(grid, listed, pruner, together=True)
        yield strategy_name("cohort", pruner), _outcome(grid, visits, together=True)
    for seed in range(seeds):
        generator = np.random.default_rng([seed, salt])
        order = generator.permutation(len(listed)).tolist()
        for pruner in PRUNERS:
            yield strategy_name("random", pruner), _outcome(grid, in_order(grid, order, pruner))
        for pruner in ("none", "median") if len(order) > STARTUP_TRIALS else ():
            visits = by_tpe(grid, order, pruner, int(generator.integers(2**31)))
            # TPE's replay ends at the best cell, so what a whole search spends is not known.
            yield strategy_name("tpe", pruner), _outcome(grid, visits) | {"epochs_spent": math.nan}


def _outcome(grid: Grid, visits: list[Visit], *, together: bool = False) -> Outcome:
    total = sum(map(len, grid.lowest))
    regret = grid.progress(visits, together=together) - grid.best
    found = regret[-1] == 0
    at_budgets = regret[np.minimum(np.ceil(BUDGETS * total - 1e-9).astype(int), len(regret)) - 1]
    return {
        "found_best": float(found),
        "epochs_to_best": (int(regret.argmin()) + 1) / total if found else math.nan,
        "epochs_spent": len(regret) / total,
        "regret": np.where(np.isfinite(at_budgets), at_budgets, np.nan),
    }


def strategy_name(sampler: str, pruner: str) -> str:
    return sampler if pruner == "none" else f"{sampler} + {pruner}"
