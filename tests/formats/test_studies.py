"""A home folder as the first release wrote it: schema 1, study format 1, checkpoint format 1.

It holds a finished study, and the same study interrupted after three of its six epochs.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.results.loading import load_results

STUDY = "tiny-concat-mini.two.short"
SCORES = ["hidden_size", "best_epoch", "epochs", "dev_loss", "test_accuracy", "test_f1"]


@pytest.fixture
def recorded(tmp_path):
    with tarfile.open(Path(__file__).with_name("studies-1.tar.xz")) as archive:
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
