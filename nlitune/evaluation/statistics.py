"""Means over seeds, and the test of whether two systems differ."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from nlitune.analysis.clusters import LEVEL, Clusters, RecordedClusters
from nlitune.results.tables import unpack_flags


@dataclass(frozen=True)
class Estimate:
    """One score under several seeds. With one seed, only the mean is known."""

    values: tuple[float, ...]
    mean: float
    sd: float | None = None  # the sample standard deviation
    interval: tuple[float, float] | None = None  # Student's, at 95%, for the mean over seeds

    @classmethod
    def of(cls, scores: Iterable[float]) -> "Estimate":
        values = tuple(map(float, scores))
        mean = float(np.mean(values))
        if len(values) == 1:
            return cls(values, mean)
        sd = float(np.std(values, ddof=1))
        margin = float(stats.t.isf(LEVEL / 2, len(values) - 1)) * sd / math.sqrt(len(values))
        return cls(values, mean, sd, (max(mean - margin, 0.0), min(mean + margin, 1.0)))


@dataclass(frozen=True, eq=False)
class Answers:
    """Which test pairs a system got right under each of its seeds."""

    right: NDArray[np.bool_]  # (seeds, pairs), at least two of each
    clusters: Clusters | None = None  # of the pairs, if they were recorded

    @cached_property
    def by_pair(self) -> NDArray[np.float64]:
        return self.right.mean(axis=0)

    @cached_property
    def seed_variance(self) -> float:
        """The variance that the choice of seeds gives the mean accuracy."""
        return float(self.right.mean(axis=1).var(ddof=1)) / len(self.right)

    def flip_variance(self, clusters: Clusters) -> float:
        """The part of that which comes from single answers that flip with the seed."""
        seeds = len(self.right)
        variance = sum(map(clusters.variance, self.right - self.by_pair)) / (seeds - 1)
        return min(variance / seeds, self.seed_variance)


class PackedAnswers:
    """The table of predictions, by study and trial."""

    def __init__(self, predictions: pd.DataFrame | None) -> None:
        rows = () if predictions is None else predictions.itertuples()
        self._flags = {(row.study, str(row.system)): row.test_correct for row in rows}
        self._clusters = RecordedClusters(predictions)

    def of(self, studies: Iterable[str], trials: Iterable[int]) -> Answers | None:
        """The answers of some trials, one for each seed, if they are enough for a test."""
        keys = list(zip(studies, map(str, trials), strict=True))
        if len(keys) < 2 or not all(key in self._flags for key in keys):
            return None
        right = [unpack_flags(self._flags[key]) for key in keys]
        sizes = set(map(len, right))
        if len(sizes) > 1 or sizes == {1}:
            return None
        return Answers(np.array(right), self._clusters.of((key[0] for key in keys), *sizes))

    def outline(self, study: str, pairs: float) -> str:
        """A test set's size, and then which of its pairs have the majority class, if known."""
        return self._flags.get((study, "majority"), f"{pairs:.0f}:")


@dataclass(frozen=True)
class Difference:
    """One system's mean accuracy less another's, with its 95% interval and two-sided p-value."""

    difference: float
    low: float
    high: float
    p: float


def paired_test(first: Answers, second: Answers) -> Difference:
    """Would the difference in accuracy last with new seeds and new test pairs?

    A t-test in which both are random. Its variance has a term for each system's seeds, and one
    for the clusters of test pairs, which the systems share. Flipped answers show in both kinds of
    term, so they are taken out of the last. The degrees of freedom are Satterthwaite's.
    """
    gaps = first.by_pair - second.by_pair
    clusters = first.clusters or second.clusters or Clusters.single(len(gaps))
    flips = first.flip_variance(clusters) + second.flip_variance(clusters)
    terms = [
        (first.seed_variance, len(first.right) - 1),
        (second.seed_variance, len(second.right) - 1),
        (max(clusters.variance(gaps) - flips, 0.0), clusters.freedom),
    ]
    difference, variance = float(gaps.mean()), sum(term for term, _ in terms)
    if variance == 0:
        return Difference(difference, difference, difference, float(difference == 0))
    freedom = variance**2 / sum(term**2 / degrees for term, degrees in terms)
    if min(len(first.right), len(second.right)) == 2:
        # Two seeds often agree by luck, and Satterthwaite's rule then errs in up to 9% of runs.
        freedom = variance / sum(term / degrees for term, degrees in terms)
    error = math.sqrt(variance)
    margin = float(stats.t.isf(LEVEL / 2, freedom)) * error
    p = 2 * float(stats.t.sf(abs(difference) / error, freedom))
    return Difference(difference, difference - margin, difference + margin, p)
