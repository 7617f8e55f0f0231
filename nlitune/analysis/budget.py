"""How much search is enough: the expected best of n trials (Dodge et al. 2019)."""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special

from nlitune.analysis.curves import Floats
from nlitune.analysis.setups import STUDY, Setup

ROWS = 128
"""How many n are worked out at once, so that memory does not grow with the square of the trials."""


def expected_best(worst_first: Floats) -> Floats:
    """For each n, the expected score of the best of n trials, drawn without replacement."""
    total = len(worst_first)
    return np.concatenate([_chances(total, at) @ worst_first for at in range(0, total, ROWS)])


@lru_cache(maxsize=4)
def _chances(total: int, skipped: int) -> Floats:
    """The chance that the i-th worst is the best of n, C(i − 1, n − 1) / C(total, n): (n, i)."""
    ranks = np.arange(1, total + 1)
    n, i = ranks[skipped : skipped + ROWS, None], ranks[None, :]
    logs = _log_choose(np.maximum(i, n) - 1, n - 1) - _log_choose(np.array(total), n)
    return np.where(i >= n, np.exp(logs), 0)


def budget(setup: Setup) -> pd.DataFrame:
    """For each study and n: the expected best dev scores, and the dev winner's test accuracy."""
    rows = []
    for names, trials in setup.trials.groupby(STUDY):
        study = dict(zip(STUDY, names, strict=True))
        complete = trials.loc[trials.index.intersection(setup.complete.index)]
        complete = complete.dropna(subset="dev_score")
        if setup.sampler not in ("grid", "random"):
            rows.append(study | {"note": "undefined: the trials are not independent draws"})
        elif (trials["state"] == "PRUNED").any():
            rows.append(study | {"note": "undefined: some trials were pruned"})
        elif complete.empty:
            rows.append(study | {"note": "undefined: no dev scores"})
        else:
            rows += [study | row for row in _expected(complete).to_dict("records")]
    return pd.DataFrame(rows)


def _expected(trials: pd.DataFrame) -> pd.DataFrame:
    worst_first = trials.sort_values("dev_score", ascending=False)
    # Trials that tie on dev are equally likely to be chosen.
    test = worst_first.groupby("dev_score")["test_accuracy"].transform("mean")
    return pd.DataFrame(
        {
            "trials": np.arange(1, len(trials) + 1),
            "n": len(trials),
            "dev_accuracy": expected_best(np.sort(trials["dev_accuracy"])),
            "dev_loss": expected_best(worst_first["dev_loss"].to_numpy()),
            "test_accuracy": expected_best(test.to_numpy()),
        }
    )


def _log_choose(n: np.ndarray, k: np.ndarray) -> Floats:
    return special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
