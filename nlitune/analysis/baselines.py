"""Whether the winner learned the task, and whether it really beat its rivals."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from nlitune.analysis.clusters import Clusters, RecordedClusters
from nlitune.analysis.correlation import Z_95
from nlitune.analysis.curves import Floats
from nlitune.analysis.setups import Setup
from nlitune.results.tables import unpack_flags

RUNNERS_UP = 4
MARGIN = 1e-6  # keeps a score that equals a baseline from passing it by rounding
BASELINES = {"majority": "majority class", "hypothesis_only": "hypothesis only"}


def baselines(
    winners: pd.DataFrame, setups: list[Setup], predictions: pd.DataFrame | None
) -> pd.DataFrame:
    """Each test set's winner, with Wilson's 95% interval, beside the two trivial systems."""
    packed, recorded, rows = _by_system(predictions), RecordedClusters(predictions), []
    finished = {setup.name: setup.finished.query("tests_trials") for setup in setups}
    for winner in winners.dropna(subset="test_accuracy").itertuples():
        trials = finished[winner.setup]
        trials = trials[trials["dataset"] == winner.dataset_name]
        row = winner._asdict() | {"n": len(trials)}
        if (pairs := winner.test_pairs) > 0:
            if flags := packed.get((winner.stored_in, str(int(winner.trial)))):
                right = unpack_flags(flags).astype(float)
                if clusters := recorded.of([winner.stored_in], len(right)):
                    pairs = clusters.effective_pairs(right)
            row["accuracy_low"], row["accuracy_high"] = wilson(winner.test_accuracy, pairs)
        for name in BASELINES:
            level = trials[f"{name}_test_accuracy"]
            row[f"above_{name}"] = (trials["test_accuracy"] > level + MARGIN)[level.notna()].mean()
        rows.append(row)
    return pd.DataFrame(rows)


def paired_tests(setup: Setup, predictions: pd.DataFrame | None) -> pd.DataFrame:
    """McNemar's exact test of a setup's best trial against the next cells' and the baselines."""
    packed, recorded, rows = _by_system(predictions), RecordedClusters(predictions), []
    for dataset, trials in setup.ranked_cells.groupby("dataset"):
        winner, *others = trials.head(1 + RUNNERS_UP).itertuples()
        if (winner.stored_in, str(winner.trial)) not in packed:
            continue
        right = unpack_flags(packed[winner.stored_in, str(winner.trial)])
        clusters = recorded.of(trials["stored_in"], len(right))
        rivals = {(t.stored_in, str(t.trial)): f"{t.stored_in}, trial {t.trial}" for t in others}
        rivals |= {(winner.stored_in, system): name for system, name in BASELINES.items()}
        tests = [
            {
                "dataset": dataset,
                "winner": f"{winner.stored_in}, trial {winner.trial}",
                "rival": name,
            }
            | mcnemar(right, unpack_flags(packed[key]), clusters)
            for key, name in rivals.items()
            if key in packed
        ]
        adjusted = holm(np.array([test.get("p", np.nan) for test in tests], float))
        rows += [test | {"p_holm": p} for test, p in zip(tests, adjusted, strict=True)]
    return pd.DataFrame(rows)


def wilson(accuracy: float, pairs: float) -> tuple[float, float]:
    """Wilson's 95% interval. An effective number of pairs is no whole number, as SciPy's needs."""
    pull = Z_95**2 / pairs
    margin = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4)
    return (accuracy + pull / 2 - margin) / (1 + pull), (accuracy + pull / 2 + margin) / (1 + pull)


def mcnemar(
    winner: NDArray[np.bool_], rival: NDArray[np.bool_], clusters: Clusters | None = None
) -> dict[str, object]:
    """Under equal accuracy, a fair coin says which system has the lead in each cluster."""
    if len(winner) != len(rival):
        return {"note": "undefined: the test sets differ"}
    gaps = winner.astype(float) - rival
    clusters = clusters or Clusters.single(len(gaps))
    difference, margin = float(gaps.mean()), clusters.margin(gaps)
    return {
        "n": len(gaps),
        "only_winner": int((gaps > 0).sum()),
        "only_rival": int((gaps < 0).sum()),
        "difference": difference,
        "difference_low": difference - margin,
        "difference_high": difference + margin,
        "p": _sign_flip_test(np.bincount(clusters.ids, gaps).astype(int)),
    }


def _sign_flip_test(leads: NDArray[np.int64]) -> float:
    """The exact chance that coins share out these leads at least as unevenly."""
    lesser = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    chances = np.ones(1)  # of each sum of one side's leads, up to `lesser`
    for size, count in zip(*np.unique(abs(leads[leads != 0]), return_counts=True), strict=True):
        of_size = np.zeros(size * count + 1)
        of_size[::size] = stats.binom.pmf(np.arange(count + 1), count, 0.5)
        chances = np.convolve(chances, of_size[: lesser + 1])[: lesser + 1]
    return min(1.0, 2 * float(chances.sum()))


def _by_system(predictions: pd.DataFrame | None) -> dict[tuple[str, str], str]:
    rows = () if predictions is None else predictions.itertuples()
    return {(row.study, str(row.system)): row.test_correct for row in rows}


def holm(p: Floats) -> Floats:
    """Holm's step-down correction for making all these tests at once."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
