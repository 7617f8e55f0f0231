"""95% intervals for any score of one model, by resampling the test pairs."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nlitune.analysis.baselines import wilson
from nlitune.data.encoded import EncodedSplit
from nlitune.metrics import Labels, LogProbabilities

RESAMPLES = 300
ENDS = 0.025, 0.975

Score = Callable[[LogProbabilities, Labels], float]
Interval = tuple[float, float]


class Bootstrap:
    """Pairs that share a premise are drawn together."""

    def __init__(self, split: EncodedSplit) -> None:
        assert split.text
        rows = np.arange(len(split))
        clusters = pd.factorize(pd.Series(split.text.premises))[0]
        if clusters.max() < len(rows) ** 0.5:  # too few to draw from
            clusters = rows
        count = clusters.max() + 1
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        self._gold = split.labels
        self._samples = [np.repeat(rows, times[clusters]) for times in draws]

    def of_score(self, score: Score, outputs: LogProbabilities) -> Interval:
        """At least as wide as Wilson's, since a split with no error resamples to nothing else."""
        low, high = np.quantile(self._draws(score, outputs), ENDS)
        least, most = wilson(score(outputs, self._gold), len(outputs))
        return float(min(low, least)), float(max(high, most))

    def of_difference(
        self, score: Score, first: LogProbabilities, second: LogProbabilities
    ) -> Interval:
        low, high = np.quantile(self._draws(score, first) - self._draws(score, second), ENDS)
        return float(low), float(high)

    def _draws(self, score: Score, outputs: LogProbabilities) -> NDArray[np.float64]:
        return np.array([score(outputs[rows], self._gold[rows]) for rows in self._samples])
