import itertools

import numpy as np
import pandas as pd
import pytest

from nlitune.analysis.budget import expected_best
from nlitune.analysis.replay import EVERY_EPOCH_UNTIL, Grid, by_tpe, in_order
from nlitune.analysis.setups import split_setups
from nlitune.analysis.strategies import default_seeds
from nlitune.report.findings import across, search
from nlitune.search.pruners import Pruner, Scoreboard
from tests.analysis.simulation import (
    curves_of,
    findings_in,
    grid_trials,
    noisy_trials,
    realistic,
    rising,
    tables_of,
)


def test_the_expected_best_is_the_mean_over_every_subset():
    trials = noisy_trials(datasets="a").head(7)
    trials.loc[[1, 4], "dev_loss"] = 0.55
    rows = trials.to_dict("records")
    for row in tables_of(trials)["budget"].itertuples():
        subsets = list(itertools.combinations(rows, row.trials))
        lowest = [min(trial["dev_loss"] for trial in subset) for subset in subsets]
        tests = [
            np.mean([trial["test_accuracy"] for trial in subset if trial["dev_loss"] == loss])
            for subset, loss in zip(subsets, lowest, strict=True)
        ]
        accuracies = [max(trial["dev_accuracy"] for trial in subset) for subset in subsets]
        assert (row.dev_loss, row.dev_accuracy, row.test_accuracy) == pytest.approx(
            (np.mean(lowest), np.mean(accuracies), np.mean(tests))
        )


def test_the_expected_highest_rank_of_a_large_search():
    n = np.arange(1, 1201)
    np.testing.assert_allclose(expected_best(n.astype(float)), n * 1201 / (n + 1), rtol=1e-9)


def test_no_expected_best_for_tpe_or_pruned_trials():
    tpe, pruned = grid_trials(rising, "a", sampler="tpe"), grid_trials(rising, "a")
    pruned.loc[0, "state"] = "PRUNED"
    assert "not independent" in tables_of(tpe)["budget"].note.item()
    assert "pruned" in tables_of(pruned)["budget"].note.item()


def epoch_by_epoch(curves, cohorts, name, horizon):
    """What a worker does: record the cohort's epoch, then ask about each member."""
    board, pruner, spent = Scoreboard(), Pruner.for_horizon(name, horizon), {}
    for live in cohorts:
        for epoch in itertools.count(1):
            for cell in live:
                board.record(cell, epoch, curves[cell][epoch - 1])
            over = [
                c for c in live if epoch == len(curves[c]) or pruner.should_prune(board, c, epoch)
            ]
            board.end(over)
            spent |= dict.fromkeys(over, epoch)
            if not (live := [cell for cell in live if cell not in over]):
                break
    return sorted(spent.items())


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("name", ["median", "halving", "hyperband"])
def test_a_replay_prunes_where_a_worker_would(name, together):
    generator = np.random.default_rng(0)
    # The halving rules act only at rungs, so for them the replay is exact at any length.
    longest = EVERY_EPOCH_UNTIL if name == "median" else 200
    curves = [generator.random(generator.integers(3, longest + 1)) for _ in range(25)]
    grid = Grid(pd.DataFrame(), [np.minimum.accumulate(curve) for curve in curves], longest)
    cohorts = [list(range(25))] if together else [[cell] for cell in range(25)]
    visits = in_order(grid, list(range(25)), name, together=together)
    assert visits == epoch_by_epoch(curves, cohorts, name, longest)
    assert sum(epochs for _, epochs in visits) < sum(map(len, curves))


def test_tpe_finds_the_bottom_of_a_bowl_sooner_than_random_search():
    parameters = pd.DataFrame(itertools.product(range(12), range(12)), columns=["x", "y"])
    depths = (parameters.x - 8) ** 2 + (parameters.y - 3) ** 2
    grid = Grid(parameters, [np.array([float(depth)]) for depth in depths], 1)
    lengths = []
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(144).tolist()
        cells = [cell for cell, _ in by_tpe(grid, order, "none", seed)]
        assert cells[:10] == order[: len(cells[:10])]
        assert len(set(cells)) == len(cells)
        assert cells[-1] == depths.idxmin()
        lengths.append(len(cells))
    assert np.mean(lengths) < 35  # a random order takes 72.5


def test_planted_replay():
    # Curves never cross on a. On b the best cell looks the worst until its last epoch.
    def dev_loss(trial):
        if trial.dataset == "b" and trial.cell == 0:
            return [2.0] * 19 + [0.01]
        return [trial.dev_loss] * 20

    trials = grid_trials(rising, max_epochs=20).query("cell < 10")
    curves = curves_of(trials, dev_loss)
    tables = tables_of(trials, curves, replay_seeds=60)
    a, b = (tables["replay"].set_index(["dataset", "strategy"]).loc[name] for name in "ab")
    assert set(a.found_best) == {1}
    assert a.epochs_to_best["grid"] == (9 * 20 + 1) / 200
    assert a.epochs_to_best["random"] == pytest.approx((4.5 * 20 + 1) / 200, abs=0.1)
    # Five cells are above the median when the warm-up of 5 epochs ends.
    assert a.epochs_spent["cohort + median"] == (5 * 5 + 5 * 20) / 200
    assert b.found_best["cohort + median"] == 0
    assert b.regret_at_100["cohort + median"] == pytest.approx(0.41 - 0.01)
    assert 0 < b.found_best["random + median"] < 1
    assert findings_in(search, tables)["pruning"]["found_best"]["cohort + median"] == 0.5
    by_budget = tables["replay_curves"].query("dataset == 'a' and strategy == 'grid'")
    assert list(by_budget.loss_regret[4::5]) == pytest.approx(np.arange(9, -1, -1) / 100)


def test_no_replay_over_a_curve_with_a_gap_or_a_cut_end():
    trials = grid_trials(rising, epochs=5).query("cell < 5")
    curves = curves_of(trials, lambda trial: [trial.dev_loss] * 5)
    assert len(tables_of(trials, curves, replay_seeds=1)["replay"].dataset.unique()) == 2
    damaged = curves.drop(index=[2, len(curves) - 1])
    assert tables_of(trials, damaged, replay_seeds=1)["replay"].empty


def test_a_real_search_stands_beside_the_grid_with_its_protocol():
    tpe = grid_trials(rising, "a", sampler="tpe", pruner="median", study="t", epochs=4).head(12)
    tpe.loc[:2, "state"] = "PRUNED"
    other = grid_trials(lambda *_: 0.9, "a", study="other", protocol="long", epochs=99)
    trials = pd.concat([tpe, grid_trials(rising, "a", epochs=10), other])
    (row,) = tables_of(trials)["searches"].itertuples()
    assert (row.strategy, row.trials, row.pruned, row.epochs) == ("tpe + median", 12, 3, 48)
    assert (row.grid_study, row.grid_epochs) == ("a-m-e", 250)
    assert (row.dev_loss, row.grid_dev_loss) == pytest.approx((0.39, 0.26))
    assert findings_in(across, tables_of(trials))["real_search"]["grid_epochs"] == 250
    assert tables_of(pd.concat([tpe, other]))["searches"].note.item() == "no comparable grid"


@pytest.mark.parametrize(("epochs", "seeds"), [(None, 24), (600, 24), (100_000, 2)])
def test_long_curves_are_replayed_fewer_times(epochs, seeds):
    trials = realistic(models=["concat"], embeddings=["glove"], epochs=2).trials
    trials["epochs"] = pd.Series(epochs, trials.index, "Int64")
    assert default_seeds(split_setups(trials)) == seeds
