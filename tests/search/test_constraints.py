"""A sampler's constraints, which the winner keeps to wherever it is named."""

from pathlib import Path

import pytest
from optuna.samplers import TPESampler

import nlitune
from nlitune import NlituneError
from nlitune.analysis.setups import split_setups
from nlitune.results.reading import read_results
from nlitune.results.watching import read_status
from nlitune.results.winner import find_winner
from nlitune.storage.connecting import open_database
from tests.toy import STUDY

pytestmark = [
    pytest.mark.usefixtures("project"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]

SPACE = {"learning_rate": {"low": 1e-5, "high": 1e-1, "log": True}, "hidden_size": [4]}


def slow(trial):
    return [trial.params["learning_rate"] - 1e-3, -1]


def search(constraints, trials=6):
    sampler = TPESampler(seed=1, constraints_func=constraints)
    return nlitune.optimize(STUDY, space=SPACE, sampler=sampler, trials=trials, max_epochs=2)


def test_the_winner_is_the_best_feasible_trial_everywhere(nlitune_cli):
    configuration = Path("nlitune.toml")
    kept = configuration.read_text().replace("[models.toy]", "[models.toy]\nkeep_weights = 1")
    configuration.write_text(kept)
    run = search(slow)
    trials, name = run.trials.set_index("trial"), run.study.study_name
    allowed = trials["learning_rate"] <= 1e-3
    winner, lowest = trials.loc[allowed, "dev_loss"].idxmin(), trials["dev_loss"].idxmin()
    assert winner != lowest
    assert trials["feasible"].tolist() == allowed.tolist()
    assert run.winners["trial"].tolist() == [winner] == [run.study.best_trial.number]
    assert nlitune.export(name, out="model").provenance["trial"] == winner
    assert find_winner(None, name, lowest).trial == lowest
    assert read_status(open_database(None)).studies[0].best.trial == winner
    assert nlitune_cli("trials")[1].count("infeasible") == (~allowed).sum()
    Path("trials.csv").write_text(nlitune_cli("trials", "--format", "csv")[1])
    (setup,) = split_setups(read_results("trials.csv").trials)
    assert setup.winners["trial"].tolist() == [winner]
    assert setup.cells.query("dev_rank == 0")["trial"].tolist() == [winner]


def test_a_reused_result_is_judged_by_its_new_study_and_none_may_be_feasible():
    def tiny(trial):
        assert "test_accuracy" not in trial.user_attrs
        return [trial.user_attrs["weights"] - 1, trial.user_attrs["dev_accuracy"] - 1]

    assert search(None, trials=2).trials["feasible"].all()
    search(tiny, trials=2)
    run = search(tiny, trials=3)  # a new sampler, which is told of the first two again
    assert run.trials["reused_from"].astype(bool).tolist() == [True, True, False]
    assert not run.trials["feasible"].any()
    assert run.winners.empty
    with pytest.raises(NlituneError, match="no finished trial meets the sampler's constraints"):
        nlitune.export(run.study.study_name, out="model")
    nlitune.analyze(run.study.study_name, out="report")
    assert Path("report/report.html").exists()
