import itertools
import math

import numpy as np
import pytest
from scipy import stats

from nlitune.report.findings import tuning
from tests.analysis.simulation import findings_in, grid_trials, noisy_trials, rising, tables_of


def signal_and_noise(seeds):
    generator = np.random.default_rng(0)
    return grid_trials(lambda *cell: rising(*cell) + generator.normal(0, 0.04), seeds=seeds)


def test_the_ceiling_is_the_geometric_mean_of_the_seed_correlations():
    trials = signal_and_noise(seeds=(0, 1, 2)).drop(index=[3, 40, 90])
    runs = trials.pivot(index="cell", columns=["dataset", "seed"], values="test_accuracy")
    rho = runs.corr("spearman")
    own = [np.mean([rho[d, s][d, t] for s, t in itertools.combinations(range(3), 2)]) for d in "ab"]
    tables = tables_of(trials)
    for row in tables["ceilings"].itertuples():
        assert (row.rho_aa, row.rho_bb) == pytest.approx(own)
        assert row.ceiling == pytest.approx(math.sqrt(own[0] * own[1]))
        assert row.rho_single == pytest.approx(rho["a"].loc["b"].mean(axis=None))
        # Both datasets have the same signal, so they reach the ceiling.
        assert row.rho_single == pytest.approx(row.ceiling, abs=0.05)
    means = runs.T.groupby("dataset").mean().T
    assert tables["spearman"].n[0] == 25
    assert tables["spearman"].rho[0] == pytest.approx(stats.spearmanr(means).statistic)


def test_no_ceiling_unless_both_seed_correlations_are_positive():
    trials = grid_trials(lambda d, m, e, c, seed: 0.5 + (-c if seed else c) / 100, seeds=(0, 1))
    table = tables_of(trials)["ceilings"]
    assert list(table.rho_aa * table.rho_bb) == [1, 1]
    assert table.ceiling.isna().all()
    assert "not positive" in table.note[0]


def test_one_seed_is_said():
    trials = grid_trials(rising)
    tables = tables_of(trials)
    assert {*tables["ceilings"].note, *tables["seed_noise"].note} == {"undefined: one seed only"}
    assert "one_seed" in findings_in(tuning, tables)


def test_the_interval_of_a_range_is_tukeys():
    trials = signal_and_noise(seeds=(0, 1, 2)).query("dataset == 'a' and cell in (0, 12, 24)")
    trials = trials.iloc[1:]  # the worst cell has one seed fewer
    groups = [scores for _, scores in trials.groupby("cell").test_accuracy]
    low, high = stats.tukey_hsd(*groups).confidence_interval()
    row = tables_of(trials)["seed_noise"].iloc[0]
    assert (row.range_low, row.range_high) == pytest.approx((max(0, low[2, 0]), high[2, 0]))


def test_noise_alone_is_not_called_an_effect():
    for trials, real in ((noisy_trials(seeds=(0, 1, 2)), 0), (signal_and_noise((0, 1, 2)), 2)):
        noise = findings_in(tuning, tables_of(trials))["seed_noise"]
        assert (noise["above_noise"], noise["tested"]) == (real, 2)


def test_two_erratic_cells_do_not_set_the_seed_noise():
    def score(dataset, model, embedding, cell, seed):
        return 0.5 + cell / 100 + seed * (0.2 if cell < 2 else 0.002)

    tables = tables_of(grid_trials(score, "a", seeds=(0, 1)))
    assert tables["seed_noise"].seed_sd[0] > 0.03
    assert findings_in(tuning, tables)["seed_noise"]["sd"] == pytest.approx(
        {"a": 0.002 / math.sqrt(2)}
    )


def test_one_cell_has_seed_noise_too():
    trials = signal_and_noise(range(5)).query("dataset == 'a' and cell == 0")
    noise = findings_in(tuning, tables_of(trials))["seed_noise"]
    assert noise["sd"] == pytest.approx({"a": trials.test_accuracy.std()})
