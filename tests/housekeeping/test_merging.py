"""`merge` brings each result once, with its weights, and leaves the source as it was."""

import tarfile
from pathlib import Path

import optuna
import pandas as pd
import pytest

import nlitune
from tests.housekeeping.homes import as_colleague, checkpoints, contents, curves, studies
from tests.processes import Command, wait_until
from tests.serving.project import edit
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import optuna_storage, rename

SHORT = f"{STUDY}.e2"
THEIRS = "sqlite:///theirs/studies.db"


@pytest.fixture
def merge(nlitune_cli):
    """Merge twice, and check that the second time changes nothing. Returns the first's output."""

    def state():
        return nlitune.load_trials(all_attempts=True).to_csv(), checkpoints()

    def run(*arguments):
        source = contents("theirs")
        first = nlitune_cli("merge", *arguments)
        assert first.status == 0, first.err
        once = state()
        assert nlitune_cli("merge", *arguments).status == 0
        assert state() == once
        assert contents("theirs") == source
        return first.out

    return run


def assert_exports(study):
    trials = nlitune.load_trials(study)
    labelled = nlitune.export(study, out=f"model of {study}").predict_file("test.csv")
    assert (labelled["prediction"] == labelled["label"]).mean() == pytest.approx(
        trials["test_accuracy"][trials["dev_loss"].idxmin()]
    )


def test_a_colleagues_studies_arrive_whole(storage, project, merge):
    with as_colleague():
        nlitune.optimize(SHORT, trials=3)
        nlitune.optimize(STUDY, sampler="tpe", trials=3, max_epochs=1)
        theirs = nlitune.load_trials(all_attempts=True)
        with optuna_storage() as database:
            optuna.create_study(storage=database, study_name="foreign").ask()
    assert f"{SHORT}: copied; 3 results, 3 checkpoints." in merge("theirs")
    pd.testing.assert_frame_equal(nlitune.load_trials(all_attempts=True), theirs)
    assert curves(SHORT) == curves(SHORT, THEIRS)
    with optuna_storage() as ours:
        copy, original = (optuna.load_study(study_name=SHORT, storage=s) for s in (ours, THEIRS))
        assert copy.best_trial.intermediate_values == original.best_trial.intermediate_values
        assert (copy.best_params, copy.best_value) == (original.best_params, original.best_value)
    assert_exports(SHORT)


def test_the_same_search_takes_only_the_cells_that_it_lacks(storage, project, merge, nlitune_cli):
    with as_colleague():
        nlitune.optimize(SHORT)
    nlitune.optimize(SHORT, trials=4)
    rename(SHORT, "mine")
    assert "merged into mine; 5 results, 5 checkpoints" in merge("theirs")
    assert sorted(nlitune.load_trials(all_attempts=True)["cell"]) == list(range(9))
    assert curves("mine") == curves(SHORT, THEIRS)
    assert len(checkpoints()) == 9
    assert nlitune.optimize("mine").complete


@pytest.mark.parametrize("change", [("batch_size = 24", "batch_size = 12"), ("cat", "dog")])
def test_a_namesake_with_other_settings_or_data_stays_apart(project, merge, change):
    nlitune.optimize(SHORT, trials=2)
    mine = curves(SHORT)
    for file in (project, Path("train.csv")):
        file.write_text(file.read_text().replace(*change))
    with as_colleague():
        nlitune.optimize(SHORT, trials=2)
    assert f"copied as {SHORT}.merged" in merge("theirs/studies.db")
    assert (curves(SHORT), curves(f"{SHORT}.merged")) == (mine, curves(SHORT, THEIRS))
    assert mine != curves(SHORT, THEIRS)


def test_searches_that_tried_other_points_stay_apart(project, merge):
    def search(hidden_size):
        study = nlitune.optimize(SHORT, sampler="random", trials=1).study
        study.enqueue_trial({"learning_rate": 0.01, "hidden_size": hidden_size})
        nlitune.optimize(SHORT, sampler="random", trials=2)

    search(3)
    with as_colleague():
        search(5)
    merge("theirs")
    sizes = nlitune.load_trials().query("cell == 1").set_index("study")["hidden_size"]
    assert list(sizes.sort_index()) == [3, 5]


def test_workers_on_both_sides_go_on_undisturbed(project, nlitune_cli, tmp_path):
    (brake := tmp_path / "brake").touch()
    long = f"{STUDY}.e20"

    def start(*options):
        arguments = ("optimize", "--study", long, "--checkpoint-seconds", 0, *options)
        return Command(*arguments, TOY_BRAKE=str(brake))

    with as_colleague():
        nlitune.optimize(long, trials=3)
        theirs = start("--trials", 9)
    ours = start("--trials", 2)
    try:
        wait_until(lambda: len(checkpoints()) >= 2)
        wait_until(
            lambda: (
                len(
                    nlitune.load_trials(storage=THEIRS, all_attempts=True).dropna(subset="dev_loss")
                )
                == 9
            )
        )
        merged = nlitune_cli("merge", "theirs")
    finally:
        brake.unlink()
    assert "1 result, 6 unfinished trials" in merged.out
    assert "training them: 2 cells" in merged.out
    for worker in (ours, theirs):
        worker.succeeds()
    assert "resuming" in ours.output
    assert sorted(nlitune.load_trials(all_attempts=True)["cell"]) == list(range(9))
    assert curves(long) == curves(long, THEIRS)


def test_a_home_of_the_first_release_merges_and_goes_on(merge, tmp_path, caplog):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "studies-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    Path("home").rename("theirs")
    merge("theirs")
    assert_exports("tiny-concat-mini.two.short.finished")
    caplog.set_level("INFO")
    trials = nlitune.optimize("tiny-concat-mini.two.short.interrupted").trials
    assert "resuming 2 cells after epoch 3" in caplog.text
    assert list(trials["dev_loss"]) == pytest.approx(
        list(pd.read_csv("finished.csv")["dev_loss"]), rel=1e-3
    )


@pytest.mark.postgres
def test_a_servers_weights_can_follow_its_results(postgres, project, merge):
    url = postgres.new_database()
    with as_colleague():
        nlitune.optimize(SHORT, trials=2, storage=url)
    assert "No weights for 2 results" in merge(url)
    assert "2 checkpoints" in merge(url, "--home", "theirs")
    assert_exports(SHORT)


def test_weights_that_a_study_did_not_keep_are_not_missed(project, merge):
    edit(Path("nlitune.toml"), "[models.toy]", "[models.toy]\nkeep_weights = 1")
    with as_colleague():
        nlitune.optimize(SHORT, trials=3)
    assert merge("theirs").strip() == f"{SHORT}: copied; 3 results, 1 checkpoint."


def test_pairs_from_a_dataframe_come_along(project, merge):
    name = "mine-toy-mini.e2"
    with as_colleague():
        nlitune.optimize(name, datasets={"mine": pd.read_csv("train.csv")}, trials=1)
    merge("theirs")
    assert nlitune.optimize(name, trials=2).complete


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("nowhere", "There is no"),
        ("train.csv", "train.csv: file is not a database"),
        ("empty.db", "has no studies"),
        ("home", "that you are merging into"),
    ],
)
def test_a_source_that_is_none_is_named(tmp_path, nlitune_cli, source, cause):
    write_project(tmp_path)
    Path("empty.db").touch()
    nlitune.optimize(SHORT, trials=1)
    refused = nlitune_cli("merge", source)
    assert (refused.status, cause in refused.err, list(studies())) == (1, True, [SHORT])
