"""Each statistic against an independent calculation, and the test's error rates in simulation."""

import statistics

import numpy as np
import pytest
from scipy import stats

from nlitune.evaluation.statistics import Answers, Estimate, paired_test
from tests.benchmarks.significance import NOISES, share_called_different, systems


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
