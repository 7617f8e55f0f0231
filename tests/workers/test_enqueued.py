"""Trials from Optuna's `enqueue_trial`."""

import optuna
import pytest

import nlitune
from tests.toy import STUDY
from tests.workers.dashboard_actions import rename

pytestmark = pytest.mark.usefixtures("project")

POINT = {"learning_rate": 0.5, "hidden_size": 3}  # off the grid, and outside its ranges


@pytest.mark.parametrize("sampler", ["grid", "random", "tpe", "qmc"])
def test_an_enqueued_trial_runs_first_and_counts_towards_the_total(storage, sampler):
    study = nlitune.optimize(STUDY, sampler=sampler, trials=2, max_epochs=1).study
    study.enqueue_trial(POINT, user_attrs={"why": "a hunch"})
    run = nlitune.optimize(study.study_name, trials=4)
    assert run.complete
    assert [trial.state.name for trial in run.study.trials] == ["COMPLETE"] * 4
    assert run.study.trials[2].params == POINT
    assert run.study.trials[2].user_attrs["why"] == "a hunch"
    rename(study.study_name, "mine")
    assert len(nlitune.optimize("mine", trials=12).trials) == (10 if sampler == "grid" else 12)


def test_a_finished_study_runs_what_is_enqueued_and_keeps_its_own_cells(nlitune_cli):
    nlitune.optimize(STUDY).study.enqueue_trial(POINT)
    assert nlitune_cli("optimize", "--study", STUDY).status == 0
    trials = nlitune.load_trials()
    assert list(trials["cell"]) == list(range(10))
    alone = nlitune.optimize(STUDY, space=POINT, storage="sqlite:///alone.db").trials
    assert trials["dev_loss"].iloc[-1] == alone["dev_loss"].item()


@pytest.mark.parametrize("sampler", ["random", optuna.samplers.RandomSampler(0)])
def test_the_sampler_chooses_what_an_enqueued_trial_leaves_open(sampler):
    options = {"sampler": sampler, "max_epochs": 1}
    nlitune.optimize(STUDY, trials=1, **options).study.enqueue_trial({"hidden_size": 5.0})
    last = nlitune.optimize(STUDY, trials=2, **options).trials.iloc[-1]
    assert (last["trial"], last["hidden_size"]) == (1, 5)
    assert 1e-3 <= last["learning_rate"] <= 1e-1


@pytest.mark.parametrize(
    ("point", "cause"),
    [
        (POINT | {"hiden_size": 2}, 'Did you mean "hidden_size"'),
        (POINT | {"hidden_size": 2.5}, "whole number"),
        (POINT | {"learning_rate": "fast"}, "learning_rate cannot be 'fast'"),
        ({"hidden_size": 2}, "no sampler to choose learning_rate"),
    ],
)
def test_one_that_cannot_run_fails_with_the_cause_and_harms_nothing(caplog, point, cause):
    nlitune.optimize(STUDY, trials=1, max_epochs=1).study.enqueue_trial(point)
    run = nlitune.optimize(STUDY, trials=2, max_epochs=1)
    assert run.complete
    assert [trial.state.name for trial in run.study.trials] == ["COMPLETE", "FAIL", "COMPLETE"]
    assert cause in run.study.trials[1].user_attrs["error"]
    assert cause in caplog.text
