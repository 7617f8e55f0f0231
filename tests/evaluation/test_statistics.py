"""Each statistic against an independent calculation, and the test's error rates in simulation."""

import itertools
import statistics

import numpy as np
import pytest
from scipy import stats

from nlitune.analysis.baselines import mcnemar
from nlitune.analysis.clusters import Clusters
from nlitune.evaluation.statistics import Answers, Estimate, paired_test
from tests.benchmarks.significance import (
    LAYOUTS,
    NOISES,
    errors_of_one_seed,
    share_called_different,
    systems,
)


def test_an_estimate_agrees_with_scipy():
    scores = [0.81, 0.84, 0.835, 0.79, 0.85]
    estimate = Estimate.of(scores)
    assert estimate.mean == pytest.approx(statistics.mean(scores))
    assert estimate.sd == pytest.approx(statistics.stdev(scores))
    assert estimate.interval == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
    assert Estimate.of([0.8]) == Estimate((0.8,), 0.8, None, None)


def test_where_seeds_do_not_matter_it_is_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 200)) < [[0.8], [0.7]]
    found = paired_test(Answers(np.tile(first, (3, 1))), Answers(np.tile(second, (4, 1))))
    expected = stats.ttest_rel(first.astype(float), second.astype(float))
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())


def test_where_pairs_do_not_matter_it_is_welchs_test():
    first, second = np.array([1, 1, 0, 1, 1], bool), np.array([0, 1, 0, 0], bool)
    found = paired_test(*(Answers(np.tile(each[:, None], 50)) for each in (first, second)))
    expected = stats.ttest_ind(first.astype(float), second.astype(float), equal_var=False)
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())


def test_equal_answers_do_not_differ():
    answers = Answers(np.array([[True, False, True]] * 2))
    assert paired_test(answers, answers).p == 1


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(("seed_sd", "taste_sd"), NOISES.values())
def test_equal_systems_are_seldom_called_different(seeds, seed_sd, taste_sd):
    # A test at exactly 5% stays under this bound in 99% of simulations of this size.
    assert share_called_different(600, seeds, seed_sd, taste_sd) <= 0.072


@pytest.mark.parametrize(("seed_sd", "taste_sd", "axis"), [(0.5, 0, 0), (0, 3, 1)])
def test_a_test_over_pairs_or_seeds_alone_fails_that_simulation(seed_sd, taste_sd, axis):
    generator = np.random.default_rng(0)
    test = stats.ttest_ind if axis else stats.ttest_rel
    means = np.array(
        [
            [each.right.mean(axis) for each in systems(generator, 5, seed_sd, taste_sd)]
            for _ in range(200)
        ]
    )
    assert np.mean(test(means[:, 0], means[:, 1], axis=1).pvalue < 0.05) > 0.2


def test_a_planted_difference_of_three_points_is_found():
    shape = {"lead": 0.27, "pairs": 5000}
    generator = np.random.default_rng(1)
    found = [paired_test(*systems(generator, 5, 0.05, 1, **shape)) for _ in range(100)]
    assert np.mean([each.difference for each in found]) == pytest.approx(0.035, abs=0.005)
    assert np.mean([each.p < 0.05 for each in found]) >= 0.95


def test_with_equal_clusters_it_is_the_t_test_on_their_means():
    first, second = np.random.default_rng(0).random((2, 200)) < [[0.8], [0.7]]
    clusters = Clusters.of(np.arange(200) % 40)
    found = paired_test(Answers(np.tile(first, (3, 1))), Answers(np.tile(second, (3, 1)), clusters))
    expected = stats.ttest_rel(*(each.reshape(5, 40).mean(0) for each in (first, second)))
    assert found.p == pytest.approx(expected.pvalue)
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    one_seed = mcnemar(first, second, clusters)
    assert one_seed["difference_high"] == pytest.approx(expected.confidence_interval().high)


def test_mcnemar_with_clusters_counts_every_way_to_flip_them():
    first, second = np.random.default_rng(0).random((2, 55)) < [[0.8], [0.5]]
    premises = np.repeat(np.arange(10), np.arange(1, 11))
    leads = np.bincount(premises, first.astype(int) - second)
    flipped = np.array(list(itertools.product((-1, 1), repeat=10))) @ leads
    expected = np.mean(abs(flipped) >= abs(leads.sum()))
    assert 0 < expected < 0.5
    assert mcnemar(first, second, Clusters.of(premises))["p"] == pytest.approx(expected)


@pytest.mark.parametrize("layout", ["3 pairs a premise", "1 to 24 pairs a premise"])
def test_equal_systems_differ_by_premise_only_where_the_clusters_are_ignored(layout):
    rates = [
        share_called_different(600, 5, 0, 3, premises=LAYOUTS[layout], told=told)
        for told in (True, False)
    ]
    assert rates[0] <= 0.072 < 0.15 < rates[1]


def test_one_seeds_test_and_interval_heed_the_clusters():
    premises = LAYOUTS["3 pairs a premise"]
    assert max(errors_of_one_seed(600, premises, told=True)) <= 0.072
    assert min(errors_of_one_seed(200, premises, told=False)) > 0.1
