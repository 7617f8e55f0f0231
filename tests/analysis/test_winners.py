import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nlitune.analysis.baselines import holm, mcnemar
from nlitune.report.findings import across, tuning, winners
from nlitune.results.tables import pack_flags
from tests.analysis.simulation import findings_in, grid_trials, rising, tables_of


def won_by(cell, **settings):
    trials = grid_trials(rising, "a", **settings)
    return trials.assign(dev_loss=np.where(trials.cell == cell, 0.1, trials.dev_loss))


def test_the_winner_has_the_lowest_dev_loss_and_not_the_best_test_score():
    row = tables_of(won_by(12))["winners"].iloc[0]
    assert (row.trial, row.test_accuracy, row.edge) == (12, 0.62, "")
    assert row.point == "learning_rate=1.6e-5, hidden_size=40"
    assert "edge" not in findings_in(tuning, tables_of(won_by(12)))


def test_no_winner_without_dev_scores():
    trials = grid_trials(rising).drop(columns=["dev_loss", "dev_accuracy"])
    tables = tables_of(trials)
    assert tables["winners"].test_accuracy.isna().all()
    assert tables["regret"].regret.isna().all()
    assert list(findings_in(winners, tables)) == ["no_winner"]


def test_dev_accuracy_stands_in_for_a_missing_dev_loss():
    trials = grid_trials(rising, "a").drop(columns="dev_loss")
    trials.loc[7, "dev_accuracy"] = 0.99
    assert tables_of(trials)["winners"].trial[0] == 7


def test_warnings_for_the_edge_and_for_not_converging():
    tables = tables_of(won_by(20, converged=False))
    assert findings_in(tuning, tables)["edge"]["edges"] == {
        "a": "highest learning_rate, lowest hidden_size"
    }
    assert findings_in(winners, tables)["winner_not_converged"] == {"datasets": ["a"]}


def lucky_once():
    """Model m has the best single trial, and n the best mean."""
    trials = grid_trials(lambda d, m, e, c, s: 0.5 + c / 100 + s / 10, "a", "mn", seeds=(0, 1))
    trials.loc[(trials.model == "m") & (trials.cell == 3), "dev_loss"] = [0.01, 0.5]
    trials.loc[(trials.model == "n") & (trials.cell == 7), "dev_loss"] = [0.1, 0.12]
    return trials


def test_a_repeated_search_is_won_by_the_mean_over_seeds():
    tables = tables_of(lucky_once())
    row = tables["winners"].iloc[0]
    assert (row.model, row.trial, row.seed_mean) == ("n", 7, pytest.approx(0.62))
    assert findings_in(winners, tables)["winner"] == {
        "models": {"a": "n"},
        "test_accuracy": pytest.approx({"a": 0.62}),
    }
    assert tables["study_winners"].trial[0] == 3


def test_a_few_repeated_cells_do_not_choose():
    row = tables_of(lucky_once().query("seed == 0 or cell < 8"))["winners"].iloc[0]
    assert (row.model, row.trial) == ("m", 3)


def test_a_model_with_its_own_space_contends_where_the_test_set_is_the_same():
    def other(model, corpus):
        return won_by(0, models=[model], space=model, data_fingerprint=f"{corpus}-v").head(2)

    grid = grid_trials(rising, "a", "mn", space="s", data_fingerprint="c-v")
    field = tables_of(pd.concat([grid, other("x", "c"), other("y", "other")]))["contenders"]
    assert field.groupby("dataset").model.agg(list).to_dict() == {
        "a": ["x", "m", "n"],
        "a (test set 2)": ["y"],
    }


@pytest.mark.parametrize(
    ("dataset", "stored", "leaked"),
    [
        ("assin2", {"dev_pairs": 500, "leaked_dev_pairs": 403}, 403),
        ("assin2", {"test_pairs": 2448}, None),  # its name does not say which pairs it trained on
        ("assin2", {"dev_pairs": 500, "leaked_dev_pairs": 0}, None),
        ("mine", {"dev_pairs": 500, "leaked_dev_pairs": 60}, 60),
        ("mine", {"dev_pairs": 500, "leaked_dev_pairs": 3}, None),
    ],
)
def test_a_leaking_dev_set_is_named(dataset, stored, leaked):
    findings = findings_in(winners, tables_of(grid_trials(rising, [dataset], **stored)))
    assert findings.get("leak", {}).get("leaked") == leaked


@pytest.mark.parametrize(("leaked", "note"), [(403, "Its dev set leaks"), (0, "Trained without")])
def test_the_published_table_says_whether_assin2_leaked(leaked, note):
    trials = grid_trials(rising, ["assin2"], dev_pairs=500, leaked_dev_pairs=leaked)
    (own,) = tables_of(trials)["published"].query("source == 'this report'").note
    assert own.startswith(note)


def test_baselines_and_wilsons_interval():
    levels = {"majority_test_accuracy": 0.54, "hypothesis_only_test_accuracy": 0.65}
    trials = won_by(12, test_pairs=100, **levels)
    row = tables_of(trials)["baselines"].iloc[0]
    # The two p at which 62 of 100 lies 1.96 standard deviations away.
    z2 = stats.norm.ppf(0.975) ** 2 / 100
    roots = sorted(np.roots([1 + z2, -(2 * 0.62 + z2), 0.62**2]))
    assert [row.accuracy_low, row.accuracy_high] == pytest.approx(roots)
    assert (row.above_majority, row.above_hypothesis_only) == (20 / 25, 9 / 25)
    codes = findings_in(winners, tables_of(trials.assign(test_pairs=1000))).keys()
    assert codes & {"not_above_majority", "not_above_hypothesis_only"} == {
        "not_above_hypothesis_only"
    }
    hard = tables_of(trials.assign(majority_test_accuracy=0.69))
    assert findings_in(tuning, hard)["few_learned"]["shares"] == {"a": 0.2}


def test_mcnemar_on_paper():
    winner = np.array([True] * 9 + [False] + [True] * 20 + [False] * 10)
    rival = np.array([False] * 9 + [True] + [True] * 20 + [False] * 10)
    found = mcnemar(winner, rival)
    assert found["p"] == pytest.approx(2 * (1 + 10) / 2**10)
    margin = stats.t.ppf(0.975, 39) * stats.sem(winner.astype(int) - rival)
    assert (found["difference"], found["difference_high"]) == pytest.approx((0.2, 0.2 + margin))
    assert mcnemar(winner, winner)["p"] == 1
    assert mcnemar(winner, rival[1:]) == {"note": "undefined: the test sets differ"}


def test_holm_on_paper():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.6])


def test_the_winner_is_tested_against_the_next_on_dev_and_the_baselines():
    trials = grid_trials(rising, "a")
    right = {str(cell): 50 + cell for cell in range(25)} | {"majority": 50, "hypothesis_only": 72}
    predictions = pd.DataFrame(
        {"study": "a-m-e", "system": system, "test_correct": pack_flags(np.arange(100) < count)}
        for system, count in right.items()
    )
    table = tables_of(trials, predictions=predictions)["paired_tests"]
    assert list(table.only_winner) == [1, 2, 3, 4, 24, 2]
    assert list(table.p) == pytest.approx([2 / 2**wins for wins in table.only_winner])


def test_a_winner_whose_interval_holds_a_baseline_is_not_clearly_above_it():
    levels = {"majority_test_accuracy": 0.5, "hypothesis_only_test_accuracy": 0.72}
    findings = findings_in(winners, tables_of(grid_trials(rising, "a", test_pairs=100, **levels)))
    assert findings["not_above_hypothesis_only"] == {"datasets": ["a"]}
    assert "not_above_majority" not in findings


def test_the_ablation_is_in_the_papers_order_and_compares_within_a_setup():
    gains = {"bow": -0.2, "calypso": 0.0, "calypso_no_hard": -0.03, "concat": 0.1}
    trials = grid_trials(lambda d, m, e, c, s: 0.5 + c / 100 + gains[m], ["sick2014"], gains)
    trials["space"] = np.where(trials.model == "bow", "bow", "calypso")
    tables = tables_of(trials.assign(train_accuracy=0.9))
    table = tables["ablation"]
    assert list(table.model) == ["calypso", "calypso_no_hard", "bow"]
    assert list(table.test_accuracy) == pytest.approx([0.74, 0.71, 0.54])
    np.testing.assert_allclose(table.change, [np.nan, -0.03, np.nan])
    assert findings_in(across, tables)["ablation"]["changes"] == pytest.approx({"hard": -0.03})
    published = tables["published"].query("setup == 'grid, space calypso'")
    assert list(published.system[:3]) == ["InferSent", "Illinois-LH", "concat with e"]
