"""What follows a study uses the settings that the study stored, whatever the TOML says by then."""

import shutil

import pytest

import nlitune
from tests.serving.project import edit
from tests.toy import write_project

STUDY = "whole-toy-mini.one"
WHOLE = """
[datasets.whole]
language = "en"
file = "train.csv"
split_fractions = [0.5, 0.25, 0.25]

[spaces.one]
learning_rate = 0.1
hidden_size = 4
"""


def outcomes(folder):
    exported = nlitune.export(STUDY, out=f"{folder}/exported")
    retrained = nlitune.retrain(STUDY, out=f"{folder}/retrained")
    confirmation = nlitune.confirm(STUDY, seeds=1)
    return {
        "weights": [(m.folder / "weights.safetensors").read_bytes() for m in (exported, retrained)],
        "settings": [(m.manifest.config, m.manifest.text) for m in (exported, retrained)],
        "confirmation": confirmation.to_dict(),
        "dev losses": nlitune.load_trials()["dev_loss"].tolist(),
        "predictions": nlitune.evaluate(exported.folder, "whole").predictions.to_dict(),
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("batch_size = 24\nmax_epochs = 6", "batch_size = 6\nmax_epochs = 1"),
        ("[models.toy]", "[models.toy]\noptions = { dropout = 0.8 }"),
        ("[datasets.whole]", '[datasets.whole]\ntext = "numbers"'),
        ("[datasets.whole]", "[datasets.whole]\nlowercase = false"),  # no training pair changes
        ("[datasets.whole]", "[datasets.whole]\nsplit_seed = 5"),
    ],
    ids=["protocol", "options", "text", "lowercase", "split_seed"],
)
def test_export_retrain_confirm_and_evaluate_ignore_a_later_edit(old, new, tmp_path, monkeypatch):
    toml = write_project(tmp_path, WHOLE)
    edit(tmp_path / "train.csv", "cat", "cat 7")
    nlitune.optimize(STUDY)
    shutil.copytree("home", "second")
    before = outcomes("before")

    monkeypatch.setenv("NLITUNE_HOME", "second")
    edit(toml, old, new)
    assert outcomes("after") == before
