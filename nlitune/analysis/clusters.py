"""Test pairs that share a premise are right or wrong together, so they count as one cluster."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from nlitune.storage.packing import unpack_clusters

LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Clusters:
    """The clusters of a test set. With one pair in each, every formula is the textbook's."""

    ids: NDArray[np.int64]  # (pairs,), numbered from 0

    @classmethod
    def of(cls, marks: ArrayLike) -> "Clusters":
        """Where all pairs have one premise, the pairs are all that was sampled."""
        distinct, ids = np.unique(marks, return_inverse=True)
        return cls(ids) if len(distinct) > 1 else cls.single(len(ids))

    @classmethod
    def single(cls, pairs: int) -> "Clusters":
        return cls(np.arange(pairs))

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        return np.bincount(self.ids) / len(self.ids)

    @property
    def freedom(self) -> float:
        """One less than Kish's effective number of clusters, which unequal sizes lower."""
        return max(1 / float((self.shares**2).sum()) - 1, 1)

    def variance(self, values: NDArray[np.float64]) -> float:
        """Of the mean of a value for each pair: the sandwich estimate, corrected for leverage."""
        if len(values) < 2:
            return math.nan
        sums = np.bincount(self.ids, values - values.mean())
        return float((sums**2 / (1 - self.shares)).sum()) / len(values) ** 2

    def margin(self, values: NDArray[np.float64]) -> float:
        """Half of Student's 95% interval for that mean."""
        return float(stats.t.isf(LEVEL / 2, self.freedom)) * math.sqrt(self.variance(values))

    def effective_pairs(self, values: NDArray[np.float64]) -> float:
        """How many independent pairs would give that mean as precisely."""
        independent, clustered = (
            Clusters.single(len(values)).variance(values),
            self.variance(values),
        )
        return len(values) * (independent / clustered if clustered > independent else 1)


class RecordedClusters:
    """Those in a table of predictions, by study."""

    def __init__(self, predictions: pd.DataFrame | None) -> None:
        rows = () if predictions is None else predictions.itertuples()
        packed = ((row.study, getattr(row, "test_clusters", "")) for row in rows)
        self._packed = {study: text for study, text in packed if isinstance(text, str) and text}

    def of(self, studies: Iterable[str], pairs: int) -> Clusters | None:
        """Those of some studies on one test set, if any of them has recorded its own."""
        texts = filter(None, map(self._packed.get, studies))
        found = (unpack_clusters(text, pairs) for text in texts)
        return next((Clusters.of(marks) for marks in found if marks is not None), None)
