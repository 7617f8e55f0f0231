"""Whether the winner learned the task, and whether it really beat its rivals."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from nlitune.analysis.correlation import Z_95
from nlitune.analysis.curves import Floats
from nlitune.analysis.setups import Setup
from nlitune.results.tables import unpack_flags

RUNNERS_UP = 4
BASELINES = {"majority": "majority class", "hypothesis_only": "hypothesis only"}


def baselines(setup: Setup) -> pd.DataFrame:
    """Each dataset's winner, with Wilson's 95% interval, beside the two trivial systems."""
    rows = []
    for winner in setup.winners.itertuples():
        trials = setup.finished[setup.finished["dataset"] == winner.dataset]
        row = {
            "dataset": winner.dataset,
            "n": len(trials),
            "test_pairs": winner.test_pairs,
            "test_accuracy": winner.test_accuracy,
        }
        if winner.test_pairs > 0:
            pairs = int(winner.test_pairs)
            test = stats.binomtest(round(winner.test_accuracy * pairs), pairs)
            row["accuracy_low"], row["accuracy_high"] = test.proportion_ci(method="wilson")
        for name in BASELINES:
            level = trials[f"{name}_test_accuracy"]
            # The margin keeps a trial that equals a baseline from passing it by rounding.
            above = (trials["test_accuracy"] > level + 1e-6)[level.notna()]
            row |= {name: level[winner.Index], f"above_{name}": above.mean()}
        rows.append(row)
    return pd.DataFrame(rows)


def paired_tests(setup: Setup, predictions: pd.DataFrame | None) -> pd.DataFrame:
    """McNemar's exact test of each dataset's winner against the next cells and the baselines."""
    if predictions is None:
        return pd.DataFrame()
    keys = zip(predictions["study"], predictions["system"].astype(str), strict=True)
    packed = dict(zip(keys, predictions["test_correct"], strict=True))
    rows = []
    for dataset, trials in setup.ranked_cells.groupby("dataset"):
        winner, *others = trials.head(1 + RUNNERS_UP).itertuples()
        if (winner.stored_in, str(winner.trial)) not in packed:
            continue
        right = unpack_flags(packed[winner.stored_in, str(winner.trial)])
        rivals = {(t.stored_in, str(t.trial)): f"{t.stored_in}, trial {t.trial}" for t in others}
        rivals |= {(winner.stored_in, system): name for system, name in BASELINES.items()}
        tests = [
            {
                "dataset": dataset,
                "winner": f"{winner.stored_in}, trial {winner.trial}",
                "rival": name,
            }
            | mcnemar(right, unpack_flags(packed[key]))
            for key, name in rivals.items()
            if key in packed
        ]
        adjusted = holm(np.array([test.get("p", np.nan) for test in tests], float))
        rows += [test | {"p_holm": p} for test, p in zip(tests, adjusted, strict=True)]
    return pd.DataFrame(rows)


def mcnemar(winner: NDArray[np.bool_], rival: NDArray[np.bool_]) -> dict[str, object]:
    """Under equal accuracy, each pair that only one system gets right is a fair coin."""
    if len(winner) != len(rival):
        return {"note": "undefined: the test sets differ"}
    wins, losses, n = int((winner & ~rival).sum()), int((rival & ~winner).sum()), len(winner)
    difference = (wins - losses) / n
    margin = Z_95 * np.sqrt(((wins + losses) / n - difference**2) / n)
    return {
        "n": n,
        "only_winner": wins,
        "only_rival": losses,
        "difference": difference,
        "difference_low": difference - margin,
        "difference_high": difference + margin,
        "p": stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0,
    }


def holm(p: Floats) -> Floats:
    """Holm's step-down correction for making all these tests at once."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
