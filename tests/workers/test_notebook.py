"""Pairs and spaces that are given in Python."""

import pickle
import shutil

import pandas as pd
import psycopg
import pytest
from optuna.distributions import IntDistribution

import nlitune
from tests.processes import wait_until
from tests.toy import STUDY

pytestmark = pytest.mark.usefixtures("project")

MINE = "mine-toy-mini"


def frames():
    return {"mine": {split: pd.read_csv(f"{split}.csv") for split in ("train", "dev", "test")}}


def test_the_same_call_finds_the_same_study_and_so_does_the_command_line(
    epochs_trained, nlitune_cli
):
    def call():
        space = {"hidden_size": IntDistribution(2, 8), "learning_rate": {"low": 0.01, "high": 0.1}}
        return nlitune.optimize(MINE, datasets=frames(), space=space, sampler="random", trials=3)

    first = call()
    pd.testing.assert_frame_equal(call().trials, first.trials)
    assert epochs_trained.trials == 3 * 6

    name = first.study.study_name
    assert nlitune_cli("optimize", "--study", name, "--max-epochs", 7).status == 0
    assert nlitune_cli("optimize", "--study", name, "--trials", 4).status == 0
    assert nlitune_cli("export", "--study", name, "--out", "model").status == 0
    assert len(nlitune.load_trials(name)) == 4


def test_other_pairs_under_a_studys_name_are_refused():
    nlitune.optimize(MINE, datasets=frames(), trials=1, max_epochs=1)
    changed = frames()
    changed["mine"]["train"] = changed["mine"]["train"][1:]
    with pytest.raises(nlitune.NlituneError, match='pairs of dataset "mine"'):
        nlitune.optimize(MINE, datasets=changed, trials=1, max_epochs=1)


def test_pairs_that_no_study_would_use_are_refused():
    with pytest.raises(nlitune.NlituneError, match=f'as in "{MINE}"'):
        nlitune.optimize(STUDY, datasets=frames())


def test_a_run_shows_its_winners_and_gives_optunas_studies():
    run = nlitune.optimize(STUDY, trials=2, max_epochs=1, seeds=2)
    best = {name: study.best_value for name, study in run.studies.items()}
    assert best == dict(zip(run.winners["study"], run.winners["dev_loss"], strict=True))
    assert all(f"<td>{name}</td>" in run._repr_html_() for name in best)
    with pytest.raises(nlitune.NlituneError, match=r"run\.studies"):
        _ = run.study
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(run)).trials, run.trials)
    size = run.trials["hidden_size"]
    assert list(run.trials["weights"]) == list((2 * 4 + 1) * size + (size + 1) * 3)


def test_optunas_study_stands_for_its_name_and_anything_else_is_refused():
    run = nlitune.optimize(STUDY, max_epochs=1, trials=2)
    pd.testing.assert_frame_equal(nlitune.load_trials(run.study), run.trials)
    assert list(nlitune.compare(run.study).entries["study"]) == [f"{STUDY}.e1"]
    assert nlitune.optimize(run.study).complete
    calls = (nlitune.optimize, nlitune.confirm, nlitune.compare, nlitune.analyze)
    for call in (*calls, nlitune.load_trials, lambda study: nlitune.export(study, out="model")):
        with pytest.raises(nlitune.NlituneError, match=r"run\.study, and no Optimization"):
            call(run)


def study_of_the_run(**options):
    return nlitune.optimize(STUDY, max_epochs=1, trials=1, **options).study


def study_of_a_callback(**options):
    seen = []
    callbacks = [lambda study, _: seen.append(study)]
    nlitune.optimize(STUDY, max_epochs=1, trials=1, callbacks=callbacks, **options)
    return seen[0]


@pytest.mark.parametrize("get", [study_of_the_run, study_of_a_callback])
class TestAStudyThatTheNotebookKeeps:
    def test_leaves_every_result_in_the_one_sqlite_file(self, get):
        study = get()
        nlitune.optimize(study, trials=3)
        assert len(study.trials) == 3
        shutil.copy("home/studies.db", "copy.db")
        assert len(nlitune.load_trials(storage="sqlite:///copy.db")) == 3

    @pytest.mark.postgres
    def test_takes_none_of_a_servers_connections(self, postgres, get):
        url = postgres.new_database()
        study = get(storage=url)
        assert len(study.trials) == 1
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        with psycopg.connect(url, autocommit=True) as own:
            wait_until(lambda: own.execute(sessions).fetchone() == (1,), 10)
