"""A project, its home and model folders, as version 0.2.0 left them in format 3.

It has a finished study, its twin stopped by Ctrl-C after three of six steps, and two studies of
`tune`. `expected/` has what that version read, answered and went on to. The archive is never
written again.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.home import Home
from nlitune.results.tunings import read_findings

COLUMNS = ["study", "trial", "metric", "epochs", "dev_loss", "dev_f1", "test_accuracy"]


@pytest.fixture(autouse=True)
def sample(tmp_path):
    with tarfile.open(Path(__file__).with_name("studies-3.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")


def assert_as_expected(table, name, columns=None):
    expected = pd.read_csv(f"expected/{name}.csv", usecols=columns, keep_default_na=bool(columns))
    found = table[expected.columns].astype(expected.dtypes).reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-5)


def test_its_trials_are_read_and_its_stopped_study_goes_on():
    assert_as_expected(nlitune.load_trials(), "trials", COLUMNS)
    run = nlitune.optimize("tiny-concat-mini.two.short.f1.stopped", engine="reference")
    assert_as_expected(run.trials, "continued", COLUMNS)


@pytest.mark.parametrize("name", ["words", "tuned", "untrained"])
def test_its_models_give_the_same_answers(name):
    pairs = pd.read_csv(f"expected/{name}.csv")
    model = nlitune.load_model(f"models/{name}")
    assert_as_expected(model.predict(pairs["premise"], pairs["hypothesis"]), name)


def test_its_cross_validated_study_exports_and_keeps_its_findings():
    tuned = nlitune.load_model("models/tuned").provenance
    assert read_findings(Home.locate(), tuned["study_uuid"]).trial == tuned["trial"] == 0
    pairs = pd.read_csv("expected/tuned.csv")
    answers = nlitune.export(tuned["study"], out="again").predict(
        pairs["premise"], pairs["hypothesis"]
    )
    assert list(answers["prediction"]) == list(pairs["prediction"])
