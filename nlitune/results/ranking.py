"""Which trial wins: the feasible one that is best by its study's objective; of equals the first.

Every command and page takes its winner from here. No test score has a say.
"""

import math
from collections.abc import Iterable
from typing import Protocol, TypeVar

import pandas as pd

from nlitune.metrics import METRICS

NONE_FEASIBLE = "no finished trial meets the sampler's constraints, so there is no winner."


class Contender(Protocol):
    @property
    def dev_score(self) -> float:
        """`Metric.cost` of its objective."""

    @property
    def trial(self) -> int | None: ...


T = TypeVar("T", bound=Contender)


def standing(contender: Contender) -> tuple[float, int]:
    """A sort key that puts the winner first."""
    return contender.dev_score, contender.trial or 0


def best(contenders: Iterable[T]) -> T | None:
    """The winner among those that have a score."""
    return min(
        (each for each in contenders if each.dev_score < math.inf), key=standing, default=None
    )


def dev_scores(trials: pd.DataFrame) -> pd.Series:
    """Each row's objective, on a scale where lower is better; missing where it cannot win."""
    scores = pd.Series(math.nan, trials.index)
    for name in trials["metric"].unique():
        metric = METRICS[name]
        scores = scores.mask(trials["metric"] == name, metric.sign * trials[metric.column])
    return scores.mask(trials["feasible"].eq(0).fillna(False)) if "feasible" in trials else scores


def ranked(trials: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a score, the winner first. `dev_score` is a column of the result."""
    scored = trials.assign(dev_score=dev_scores(trials)).dropna(subset="dev_score")
    order = [standing(row) for row in scored[["dev_score", "trial"]].itertuples()]
    return scored.iloc[sorted(range(len(order)), key=order.__getitem__)]
