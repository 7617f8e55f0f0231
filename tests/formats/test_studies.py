"""Home folders as each version of the study format was written: 1 by the first release.

Each holds a finished study, and the same study interrupted after three of its six epochs. The
second also holds a reused result, and a study of a DataFrame with an enqueued trial.
"""

import tarfile
from pathlib import Path

import optuna
import pandas as pd
import pytest

import nlitune
from nlitune.results.loading import load_results

STUDY = "tiny-concat-mini.two.short"
SCORES = ["hidden_size", "best_epoch", "epochs", "dev_loss", "test_accuracy", "test_f1"]


@pytest.fixture(params=[1, 2])
def recorded(tmp_path, request):
    with tarfile.open(Path(__file__).with_name(f"studies-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return pd.read_csv("finished.csv")[SCORES]


def test_the_finished_study_opens_whole_and_exports(recorded):
    results = load_results(f"{STUDY}.finished")
    pd.testing.assert_frame_equal(results.trials[SCORES], recorded, check_dtype=False)
    assert (len(results.curves), len(results.predictions)) == (2 * 6, 2 + 2)
    labelled = nlitune.export(f"{STUDY}.finished", out="model").predict_file("test.csv")
    winner = recorded.loc[recorded["dev_loss"].idxmin()]
    assert (labelled["prediction"] == labelled["label"]).mean() == pytest.approx(
        winner.test_accuracy
    )


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_the_interrupted_study_goes_on_to_the_same_result(recorded, engine, caplog):
    caplog.set_level("INFO")
    trials = nlitune.optimize(f"{STUDY}.interrupted", engine=engine).trials
    assert "resuming 2 cells after epoch 3" in caplog.text
    pd.testing.assert_frame_equal(trials[SCORES], recorded, check_dtype=False, rtol=1e-3)


def test_its_results_are_reused_and_continued(recorded):
    larger = {"hidden_size": [*recorded["hidden_size"], 1]}
    old = nlitune.load_trials(f"{STUDY}.finished")
    space = {name: list(old[name].unique()) for name in old["parameters"][0].split()} | larger
    options = {"space": space, "protocol": "short", "tag": "finished", "engine": "reference"}
    trials = nlitune.optimize("tiny-concat-mini", **options).trials
    reused = trials.query("reused_from != ''").sort_values("hidden_size", ignore_index=True)
    expected = recorded.sort_values("hidden_size", ignore_index=True)
    pd.testing.assert_frame_equal(reused[SCORES], expected, check_dtype=False)
    longer = nlitune.optimize(f"{STUDY}.finished", max_epochs=7, engine="reference").study
    assert all("continued_from" in trial.user_attrs for trial in longer.trials)


def test_trials_that_were_added_from_another_study_do_not_count(recorded):
    before = nlitune.load_trials(f"{STUDY}.interrupted", all_attempts=True)
    finished, interrupted = (
        optuna.load_study(study_name=f"{STUDY}.{tag}", storage="sqlite:///home/studies.db")
        for tag in ("finished", "interrupted")
    )
    interrupted.add_trials(finished.trials)
    after = nlitune.load_trials(interrupted.study_name, all_attempts=True)
    pd.testing.assert_frame_equal(after, before)


@pytest.mark.parametrize("recorded", [2], indirect=True)
def test_a_reused_result_and_a_study_of_a_dataframe_go_on(recorded):
    assert list(nlitune.load_trials("*.space-*.finished")["reused_from"]) == [f"{STUDY}.finished"]
    trials = nlitune.optimize("mine-concat-mini.random.*", engine="reference").trials
    assert (len(trials), trials["hidden_size"].iloc[-1]) == (2, 7)
