"""How much search is enough: the expected best of n trials (Dodge et al. 2019)."""

import numpy as np
import pandas as pd

from nlitune.analysis.curves import Floats
from nlitune.analysis.setups import STUDY, Setup
from nlitune.metrics import BY_COLUMN
from nlitune.results.ranking import ranked


def expected_best(worst_first: Floats) -> Floats:
    """For each n, the expected score of the best of n trials, drawn without replacement.

    The i-th worst is the best of n with a chance in proportion to C(i − 1, n − 1).
    """
    # worst_first: (trials,) or (trials, scores), and the result has the same shape
    worse = np.arange(len(worst_first))
    chances, expected = np.ones(len(worse)), []
    for n in range(1, len(worse) + 1):
        chances /= chances.sum()
        expected.append(chances @ worst_first)
        chances *= np.maximum(worse - n + 1, 0)
    return np.array(expected)


def budget(setup: Setup) -> pd.DataFrame:
    """For each study and n: the expected best dev scores, and the dev winner's test accuracy."""
    rows, in_order = [], ranked(setup.complete)
    for names, trials in setup.trials.groupby(STUDY):
        study = dict(zip(STUDY, names, strict=True))
        complete = in_order[in_order.index.isin(trials.index)]
        if setup.sampler not in ("grid", "random"):
            rows.append(study | {"note": "undefined: the trials are not independent draws"})
        elif (trials["state"] == "PRUNED").any():
            rows.append(study | {"note": "undefined: some trials were pruned"})
        elif not trials["tests_trials"].all():
            rows.append(study | {"note": "undefined: only the winner is tested"})
        elif complete.empty:
            rows.append(study | {"note": "undefined: no dev scores"})
        else:
            rows += [study | row for row in _expected(complete).to_dict("records")]
    return pd.DataFrame(rows)


def _expected(best_first: pd.DataFrame) -> pd.DataFrame:
    signs = np.array([metric.sign for metric in BY_COLUMN.values()])
    costs = np.sort(signs * best_first[list(BY_COLUMN)].to_numpy(), axis=0)
    # Trials that tie on dev are equally likely to be chosen.
    test = best_first.groupby("dev_score")["test_accuracy"].transform("mean").to_numpy()
    return pd.DataFrame(signs * expected_best(costs[::-1]), columns=list(BY_COLUMN)).assign(
        trials=np.arange(1, len(test) + 1), n=len(test), test_accuracy=expected_best(test[::-1])
    )
