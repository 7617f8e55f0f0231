"""A user's own names beside the built-in ones."""

from pathlib import Path

import pytest

import nlitune
from nlitune.specs.loading import load_catalog
from tests.toy import STUDY, write_project


def write_class(folder, parameter):
    """A class that notes the value of its one parameter."""
    Path(f"own_{parameter}.py").write_text(
        "from tests.toy import Toy\nSEEN = set()\nclass Own(Toy):\n"
        f"    def __init__(self, *, embedding_size, classes, {parameter}):\n"
        f"        SEEN.add({parameter})\n"
        "        super().__init__(embedding_size=embedding_size, classes=classes, hidden_size=2)\n"
    )
    write_project(folder, f'[models.own]\nclass = "own_{parameter}:Own"\nprotocol = "short"')


def test_a_tag_that_is_a_metrics_name_stays_a_tag(project):
    nlitune.optimize(STUDY, tag="f1", trials=1)
    again = nlitune.optimize(f"{STUDY}.f1", trials=2).trials
    assert set(zip(again["tag"], again["metric"], strict=True)) == {("f1", "loss")}
    with pytest.raises(nlitune.NlituneError, match=r"metric was loss and is now f1.*--tag"):
        nlitune.optimize(STUDY, metric="f1")


def test_a_table_overrides_a_built_in_one_key_by_key():
    built_in = load_catalog()
    Path("nlitune.toml").write_text(
        '[protocols.finetune]\nmax_epochs = 5\n[embeddings.minilm.encoder]\npt = "a/b"'
    )
    catalog = load_catalog()
    expected = built_in.protocols["finetune"].model_copy(update={"max_epochs": 5})
    assert catalog.protocols["finetune"] == expected
    assert catalog.embeddings["minilm"].encoder == built_in.embeddings["minilm"].encoder | {
        "pt": "a/b"
    }


@pytest.mark.parametrize(
    ("parameter", "column"),
    [
        ("weights", "weights"),
        ("optimizer", "optimizer"),
        ("encoder", "encoder"),
        ("metric", "params_metric"),
    ],
)
def test_a_class_gets_each_parameter_that_it_names(tmp_path, parameter, column):
    write_class(tmp_path, parameter)
    run = nlitune.optimize("tiny-own-mini", space={parameter: ["a", "b"]}, max_epochs=1)
    assert sorted(run.trials[column]) == ["a", "b"]
    assert {"a", "b"} == __import__(f"own_{parameter}").SEEN
    assert len(run.winners) == 1


def test_a_space_ranges_over_any_training_key(project):
    space = {"hidden_size": 2, "max_grad_norm": [1e-9, 1e3], "train_epochs": [1, 2]}
    trials = nlitune.optimize("tiny-toy-mini", space=space).trials
    assert list(trials["epochs"]) == list(trials["train_epochs"])
    assert len(trials) == trials["trial_key"].nunique() == 4
