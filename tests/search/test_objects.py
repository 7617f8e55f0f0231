"""Optuna's samplers, pruners and callbacks, and a user's own, given as objects."""

import functools
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.pruners import BasePruner, PercentilePruner
from optuna.samplers import BaseSampler, CmaEsSampler, GPSampler, QMCSampler, TPESampler

import nlitune
from nlitune import NlituneError
from nlitune.search.history import Observation
from nlitune.search.in_memory import InMemoryStudy
from nlitune.search.objects import label_of
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices
from tests.toy import STUDY

pytestmark = [
    pytest.mark.usefixtures("project"),
    pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning"),
]

RANGES = {
    "learning_rate": FloatDistribution(1e-3, 1e-1, log=True),
    "dropout": FloatDistribution(0.0, 0.5),
}
SPACE = RANGES | {"hidden_size": CategoricalDistribution([8, 2, 4])}
SAMPLERS = {
    "tpe": lambda: TPESampler(n_startup_trials=3, seed=1),
    "gp": lambda: GPSampler(n_startup_trials=5, seed=1),
    "cmaes": lambda: CmaEsSampler(seed=1, popsize=4, warn_independent_sampling=False),
    "qmc": lambda: QMCSampler(scramble=True, seed=1, warn_independent_sampling=False),
    "nsga": lambda: optuna.samplers.NSGAIISampler(population_size=2, seed=1),
}


class Ladder(BaseSampler):
    """Climbs through each range, a tenth for each trial that it has seen end."""

    def __init__(self):
        self.ended = []

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, param_name, param_distribution):
        return param_distribution.high * (1 + len(self.ended)) / 10

    def after_trial(self, study, trial, state, values):
        self.ended.append(values[0])


class PruneOdd(BasePruner):
    def prune(self, study, trial):
        return trial.number % 2 == 1 and trial.last_step == 2


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_seeded_sampler_proposes_as_under_plain_optuna_across_a_restart(kind):
    for trials in (4, 7):
        run = nlitune.optimize(
            STUDY, space=SPACE, sampler=SAMPLERS[kind](), trials=trials, parallel=1, max_epochs=1
        )
    ours = run.study.trials

    def objective(trial):
        trial.suggest_float("learning_rate", 1e-3, 1e-1, log=True)
        trial.suggest_float("dropout", 0.0, 0.5)
        trial.suggest_categorical("hidden_size", [8, 2, 4])
        return ours[trial.number].value

    plain = optuna.create_study(sampler=SAMPLERS[kind]())
    plain.optimize(objective, n_trials=7)
    assert [trial.params for trial in ours] == [trial.params for trial in plain.trials]


def test_cmaes_learns_in_cohorts_although_each_worker_is_new_and_unseeded():
    ranges = {name: FloatDistribution(-5, 5) for name in "xy"}
    spec, history = draft(load_catalog(), STUDY, Choices()), []
    for _ in range(6):
        study = InMemoryStudy(spec, ranges, CmaEsSampler(), None)
        for _ in range(8):
            study.catch_up(history)
            seen = len(history)
            for cell in range(seen, seen + 4):
                point = study.ask(cell, None).parameters
                loss = (point["x"] - 2) ** 2 + (point["y"] + 3) ** 2
                history.append(Observation(cell, point, "COMPLETE", loss, 1, None, seen, cell))
    losses = sorted(seen.value for seen in history[-16:])
    assert losses[8] < 1  # the median of random points is about 25


def test_a_pickle_in_the_database_is_never_loaded():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    options = {"space": RANGES | {"hidden_size": 2}, "sampler": "cmaes", "max_epochs": 1}
    study = nlitune.optimize(STUDY, trials=3, **options).study
    assert not any("cma" in key for trial in study.trials for key in trial.system_attrs)
    with closing(sqlite3.connect("home/studies.db")) as connection, connection:
        connection.execute(
            "INSERT INTO trial_system_attributes (trial_id, key, value_json) VALUES (?, ?, ?)",
            (study.trials[-1]._trial_id, "cma:optimizer:0", f'"{pickle.dumps(Trap()).hex()}"'),
        )
    assert len(nlitune.optimize(STUDY, trials=5, **options).trials) == 5
    assert not Path("sprung").exists()


def test_a_users_own_sampler_and_pruner_are_obeyed():
    ladder, space = Ladder(), RANGES | {"hidden_size": 2}
    for total in (2, 3):  # the same object goes on where it was
        trials = nlitune.optimize(
            STUDY, space=space, sampler=ladder, trials=total, parallel=1
        ).trials
    assert list(trials["dropout"]) == pytest.approx([0.05, 0.1, 0.15])
    assert ladder.ended == list(trials["dev_loss"])

    trials = nlitune.optimize(STUDY, pruner=PruneOdd()).trials
    assert list(trials["epochs"]) == [6, 2] * 4 + [6]
    assert list(trials["state"]) == ["COMPLETE", "PRUNED"] * 4 + ["COMPLETE"]


def test_optunas_pruners_have_finished_trials_to_compare_with_on_a_grid():
    run = nlitune.optimize(STUDY, pruner=PercentilePruner(25, n_startup_trials=2), parallel=2)
    assert 0 < (run.trials["state"] == "PRUNED").sum() < 8


def test_objects_and_callbacks_reach_across_local_workers():
    class Local(PruneOdd):
        pass

    numbers = []
    callbacks = [lambda study, trial: numbers.append(trial.number)]
    trials = nlitune.optimize(STUDY, pruner=Local(), workers=2, callbacks=callbacks).trials
    assert list(trials["epochs"]) == [6, 2] * 4 + [6]
    assert sorted(numbers) == list(range(9))


def test_a_sampler_that_has_tried_everything_ends_the_study():
    sampler = optuna.samplers.GridSampler({"hidden_size": [2, 4, 8]}, seed=0)
    run = nlitune.optimize(
        STUDY, space={"hidden_size": [2, 4, 8]}, sampler=sampler, trials=9, parallel=1
    )
    assert sorted(run.trials["hidden_size"]) == [2, 4, 8]
    assert run.complete


@pytest.mark.parametrize("name", ["gp", "cmaes", "qmc"])
def test_the_new_samplers_run_by_name(nlitune_cli, name):
    outcome = nlitune_cli("optimize", "--study", f"{STUDY}.{name}.e1", "--trials", 6)
    assert outcome.status == 0, outcome.err
    trials = nlitune.load_trials()
    assert (set(trials["sampler"]), trials["learning_rate"].nunique()) == ({name}, 6)


def test_a_worker_without_the_object_leaves_the_study_alone(nlitune_cli):
    run = nlitune.optimize(STUDY, space=RANGES | {"hidden_size": 2}, sampler=Ladder(), trials=2)
    for pattern in (run.study.study_name, f"{STUDY}.*"):
        outcome = nlitune_cli("optimize", "--study", pattern, "--trials", 5)
        assert outcome.status == 1
        assert "a Ladder object" in " ".join(outcome.err.split())
    assert list(nlitune.load_trials()["planned"]) == [2, 2]


def test_a_label_follows_the_settings_and_not_the_state():
    used = TPESampler(seed=1)
    label = label_of(used)
    optuna.create_study(sampler=used).optimize(lambda t: t.suggest_float("x", 0, 1), n_trials=2)
    assert label == label_of(used) == label_of(TPESampler(seed=1))
    assert label not in {
        label_of(TPESampler(seed=2)),
        label_of(TPESampler(seed=1, n_startup_trials=2)),
    }
    assert label_of(PercentilePruner(25)) != label_of(PercentilePruner(50))
    for kind in (TPESampler, GPSampler, CmaEsSampler, QMCSampler, optuna.pruners.HyperbandPruner):
        assert label_of(kind()) == label_of(kind())


def test_a_function_is_known_by_its_code_and_its_values():
    class Share:
        def __init__(self, divisor):
            self.divisor = divisor

        def __call__(self, n):
            return n // self.divisor

    def gammas():
        yield from (lambda n: 1, lambda n: n // 2)
        for divisor in (2, 3):
            yield Share(divisor)
            yield functools.partial(min, divisor)
            yield lambda n, divisor=divisor: n // divisor
            yield (lambda by: lambda n: n // by)(divisor)
            yield eval("lambda n: sum(1 for _ in range(n // BY))", {"BY": divisor})

    first, again = ([label_of(TPESampler(seed=0, gamma=g)) for g in gammas()] for _ in range(2))
    assert first == again
    assert len(set(first)) == 12
    studies = {
        nlitune.optimize(
            STUDY, trials=1, max_epochs=1, sampler=TPESampler(seed=0, gamma=gamma)
        ).study.study_name
        for gamma in (lambda n: 1, lambda n: n // 2)
    }
    assert len(studies) == 2


def test_callbacks_see_each_trial_and_can_enqueue_and_stop():
    seen = []

    def steer(study, trial):
        seen.append((trial.number, trial.state.name, trial.value))
        if trial.number == 0:
            study.enqueue_trial({"learning_rate": 0.05, "dropout": 0.25})

    run = nlitune.optimize(
        STUDY,
        space=RANGES | {"hidden_size": 2},
        sampler=TPESampler(seed=0),
        parallel=1,
        callbacks=[steer, optuna.study.MaxTrialsCallback(3)],
    )
    assert seen == [(n, "COMPLETE", loss) for n, loss in enumerate(run.trials["dev_loss"])]
    assert (len(seen), run.trials["dropout"][1], run.complete) == (3, 0.25, True)


@pytest.mark.parametrize(
    ("arguments", "form"),
    [
        ({"sampler": TPESampler}, "an instance of optuna.samplers.BaseSampler"),
        ({"pruner": TPESampler()}, "PercentilePruner"),
        ({"space": [1, 2]}, "a dict by parameter"),
        ({"space": {"hidden_size": {2, 4}}}, "hidden_size must be a value, a list"),
        ({"space": {"dropout": {"low": 1, "high": 0}}}, "must be below high"),
        ({"space": {n: range(100) for n in "abc"}}, "1,000,000 cells"),
        ({"callbacks": print}, "a list of functions"),
        ({"datasets": [1]}, "give each dataset a name"),
        ({"trials": "12"}, "must be a number"),
        ({"trials": 2.5}, "whole number"),
        ({"trials": 10**9}, "at most 100,000"),
        ({"protocol": {"patience": 3}}, "protocol must be a name"),
        ({"precision": "half"}, "bfloat16"),
        ({"warm_start": 3}, "warm_start takes a name"),
    ],
)
def test_a_wrong_argument_is_answered_with_the_right_form(arguments, form):
    with pytest.raises(NlituneError, match=form):
        nlitune.optimize(STUDY, **arguments)


def test_a_grid_sampler_ends_with_its_grid_although_more_trials_could_run():
    sampler = optuna.samplers.GridSampler({"learning_rate": [1e-3, 1e-2], "hidden_size": [2]})
    space = {"learning_rate": RANGES["learning_rate"], "hidden_size": [2, 4]}
    run = nlitune.optimize(STUDY, space=space, sampler=sampler, max_epochs=1)
    assert run.complete
    assert sorted(run.trials["learning_rate"]) == [1e-3, 1e-2]


@pytest.mark.parametrize("sampler", ["random", "tpe", optuna.samplers.RandomSampler(seed=3)])
def test_a_point_that_is_proposed_again_is_trained_once(sampler):
    space = {"hidden_size": [2, 4, 8]}
    trials = nlitune.optimize(STUDY, space=space, sampler=sampler, trials=12, max_epochs=2).trials
    trained = trials[trials["reused_from"] == ""]
    assert len(trials) == 12
    assert sorted(trained["hidden_size"]) == sorted(set(trials["hidden_size"]))


def test_ranges_from_python_are_searched_by_tpe_unless_a_sampler_is_named():
    trials = nlitune.optimize(STUDY, space=SPACE, trials=2, max_epochs=1).trials
    assert list(trials["sampler"]) == ["tpe", "tpe"]
