"""An objective of which more is better reaches every sampler and pruner the right way round."""

import math
from statistics import median

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.pruners import MedianPruner
from optuna.samplers import TPESampler

import nlitune
from nlitune.results.loading import load_results
from nlitune.search.history import Observation
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.specs.drafting import draft
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices
from tests.toy import STUDY, write_project

pytestmark = pytest.mark.usefixtures("project")

AXES = ["learning_rate", "hidden_size"]


def search_for_accuracy(**choices):
    spec = draft(load_catalog(), STUDY, Choices(metric="accuracy", **choices))
    return Search(spec, SearchObjects())


@pytest.mark.parametrize(
    ("pruner", "losers"),
    [("median", {0, 1, 2, 3}), ("halving", {0, 1, 2, 3, 4, 5}), ("hyperband", {0, 3})],
)
def test_a_built_in_pruner_stops_the_least_accurate(pruner, losers):
    firsts = {cell: (1, cell / 10) for cell in range(9)}
    assert search_for_accuracy(pruner=pruner).report(firsts) == losers

    # The same verdicts where the rivals are another worker's, and come from the database.
    for cell, first in firsts.items():
        search = search_for_accuracy(pruner=pruner)
        rivals = firsts.keys() - {cell}
        search.learn([Observation(n, {}, steps=1, new_values=[n / 10]) for n in rivals])
        assert search.report({cell: first}) == losers & {cell}


def test_a_run_is_pruned_and_won_by_its_accuracy():
    run = nlitune.optimize(STUDY, metric="accuracy", pruner="median")
    firsts = load_results().curves.query("epoch == 1").set_index("trial")["dev_accuracy"]
    stopped = run.trials.query("epochs == 1")["trial"]
    assert set(stopped) == set(firsts.index[firsts < firsts.median()]) != set()
    assert run.study.direction.name == "MAXIMIZE"
    best = run.trials["dev_accuracy"].max()
    assert run.study.best_value == run.winners["dev_accuracy"].item() == best


def test_an_optuna_pruner_decides_as_in_a_plain_study_that_maximises():
    whole = nlitune.optimize(STUDY, metric="accuracy", tag="whole").study.trials

    def objective(trial):
        curve = whole[trial.number].intermediate_values
        for step, accuracy in sorted(curve.items()):
            trial.report(accuracy, step)
            if trial.should_prune() and step < len(curve):
                raise optuna.TrialPruned
        return max(curve.values())

    def lengths(study):
        return [len(trial.intermediate_values) for trial in study.trials]

    plain = {}
    for direction in ("maximize", "minimize"):
        study = optuna.create_study(direction=direction, pruner=MedianPruner(n_startup_trials=1))
        study.optimize(objective, n_trials=9)
        plain[direction] = lengths(study)
    pruner = MedianPruner(n_startup_trials=1)
    ours = nlitune.optimize(STUDY, metric="accuracy", pruner=pruner, parallel=1).study
    assert lengths(ours) == plain["maximize"] != plain["minimize"]


def test_an_optuna_sampler_proposes_as_in_a_plain_study_that_maximises():
    rates = FloatDistribution(1e-3, 1, log=True)
    options = {"space": {"learning_rate": rates, "hidden_size": 4}, "parallel": 1, "max_epochs": 1}
    sampler = TPESampler(n_startup_trials=4, seed=1)
    ours = nlitune.optimize(STUDY, metric="accuracy", sampler=sampler, trials=7, **options).trials

    def plain(direction):
        sampler = TPESampler(n_startup_trials=4, seed=1)
        study = optuna.create_study(direction=direction, sampler=sampler)
        for accuracy in ours["dev_accuracy"]:
            study.tell(study.ask({"learning_rate": rates}), accuracy)
        return [trial.params["learning_rate"] for trial in study.trials]

    assert list(ours["learning_rate"]) == plain("maximize") != plain("minimize")


def test_tpe_goes_where_the_accuracy_was_high():
    def distance(point):
        return abs(math.log10(point["learning_rate"] / 1e-1))

    tpe = search_for_accuracy(sampler="tpe")
    points = [{"learning_rate": 10 ** (-1 - n / 10), "hidden_size": 4} for n in range(21)]
    history = [Observation(0, point, "COMPLETE", 1 - distance(point) / 2, 1) for point in points]
    distances = []
    for cell in range(21, 36):
        tpe.learn(history)
        distances.append(distance(tpe.propose(cell, None).parameters))
    assert median(distances) < 0.5  # the range is 2 wide


def test_a_warm_start_begins_with_its_sources_most_accurate_cells(tmp_path):
    write_project(tmp_path, '[datasets.other]\nlanguage = "en"\nfile = "train.csv"')
    source = nlitune.optimize("other-toy-mini", metric="accuracy").trials.set_index(AXES)
    warm = nlitune.optimize(STUDY, warm_start="other-*", max_epochs=1).trials
    found = list(source["dev_accuracy"][warm.sort_values("cell").set_index(AXES).index])
    assert found == sorted(found, reverse=True)
    assert found[0] > found[-1]
