"""How the correlation between datasets changes with the epoch cap."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from nlitune.analysis.curves import Curve, Curves, Floats
from nlitune.analysis.pairs import DatasetPair
from nlitune.analysis.setups import CELL, SETTINGS, Setup


def rho_by_cap(setup: Setup, pairs: list[DatasetPair], curves: Curves) -> pd.DataFrame:
    """ρ as it would have been under each shorter cap, from the stored curves.

    A cell's score is its dev accuracy at its best epoch within the cap: no test score is
    stored for other epochs. `improving` is the share of cells whose best epoch was yet to come.
    """
    if (setup.complete["stop_reason"] == "schedule").any():
        return pd.DataFrame()  # under a schedule, a shorter run is not the start of a longer one
    found = [c if c and c.epochs[0] == 1 else None for c in curves.of(setup.complete)]
    trials = setup.complete[[curve is not None for curve in found]]
    known = [curve for curve in found if curve is not None]
    if not known or not pairs:
        return pd.DataFrame()
    longest = max(len(curve.epochs) for curve in known)
    steps = (first * 10**power for power in range(6) for first in (1, 2, 5))
    caps = np.array([*(cap for cap in steps if cap < longest), longest])

    def per_cell(per_trial: list[Floats]) -> Floats:
        # (trials, caps) -> (cells + 1, caps); the last row, of unknowns, is where -1 points
        table = pd.DataFrame(per_trial, index=pd.MultiIndex.from_frame(trials[CELL]))
        means = table.groupby(CELL).mean().reindex(pd.MultiIndex.from_frame(setup.cells[CELL]))
        return np.vstack([means.round(12), np.full(len(caps), np.nan)])

    accuracy = per_cell([_accuracy_within(curve, caps) for curve in known])
    improving = per_cell(
        [
            ((curve.lowest.argmin() >= caps) | (converged == 0)).astype(float)
            for curve, converged in zip(known, trials["converged"], strict=True)
        ]
    )
    rows = []
    for pair in pairs:
        for scope in pair.scopes():
            a, b = scope.rows["row_a"].to_numpy(), scope.rows["row_b"].to_numpy()
            matched = np.isfinite(accuracy[a, -1] + accuracy[b, -1])
            if not matched.any():
                continue
            shares = (improving[a[matched]] + improving[b[matched]]).mean(axis=0) / 2
            rows += [
                pair.names
                | {"model": scope.model, "cap": cap, "improving": shares[column]}
                | asdict(scope.correlate(accuracy[a, column], accuracy[b, column]))
                for column, cap in enumerate(caps)
            ]
    return pd.DataFrame(rows)


def rho_by_setup(within: pd.DataFrame, setups: pd.DataFrame) -> pd.DataFrame:
    """The same two studies' ρ, where they really ran under different caps."""
    rows = within.dropna(subset="rho").merge(setups[["setup", *SETTINGS]], on="setup")
    alike = ["dataset_a", "dataset_b", "model", "embedding", "sampler", "space", "pruner", "metric"]
    caps = rows.groupby(alike)["max_epochs"].transform("nunique", dropna=False)
    return rows[caps > 1].sort_values([*alike, "max_epochs"])


def _accuracy_within(curve: Curve, caps: Floats) -> Floats:
    lowest = curve.lowest
    # The lowest cost never rises, so a search finds the first epoch that reached each value.
    best = np.searchsorted(-lowest, -lowest[np.minimum(caps, len(lowest)).astype(int) - 1])
    return np.where(np.isfinite(lowest[best]), curve.dev_accuracy[best], np.nan)
