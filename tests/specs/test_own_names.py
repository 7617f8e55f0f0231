"""A user's own name keeps its meaning when a later release builds the same word in."""

from pathlib import Path

import pytest

import nlitune
from nlitune.specs.loading import load_catalog
from nlitune.specs.names import Choices, resolve
from tests.toy import STUDY, write_project


@pytest.mark.parametrize("word", ["gp", "tf32", "finetune"])
def test_a_tag_stays_a_tag(project, word):
    tagged = nlitune.optimize(STUDY, tag=word, trials=1).trials
    assert (tagged["study"].item(), tagged["tag"].item()) == (f"{STUDY}.{word}", word)
    again = nlitune.optimize(f"{STUDY}.{word}", trials=2).trials
    assert set(zip(again["tag"], again["sampler"], again["protocol"], strict=True)) == {
        (word, "grid", "short")
    }


def test_the_built_in_is_then_spelt_out(project):
    nlitune.optimize(STUDY, tag="qmc", trials=1)
    assert nlitune.optimize(STUDY, sampler="qmc", trials=1).study.study_name.endswith(
        ".sampler=qmc"
    )
    assert len(nlitune.optimize(f"{STUDY}.sampler=qmc", trials=2).trials) == 2
    assert nlitune.load_trials()["study"].nunique() == 2


def test_a_space_stays_a_space():
    Path("nlitune.toml").write_text("[spaces.gp]\nhidden_size = 2")
    spec = resolve(load_catalog(), "sick-concat-glove.gp", Choices())
    assert (spec.sampler, spec.space.name) == ("grid", "gp")
    both = resolve(load_catalog(), spec.name, Choices(sampler="gp"))
    assert both.name == "sick-concat-glove.sampler=gp.gp"
    assert resolve(load_catalog(), both.name, Choices()) == both


def test_a_table_inherits_nothing_from_a_later_built_in():
    own = '[protocols.finetune]\npatience = 3\n[models.transformer]\nclass = "tests.toy:Toy"'
    Path("nlitune.toml").write_text(own)
    catalog = load_catalog()
    assert catalog.protocols["finetune"].model_dump(exclude_defaults=True).keys() == {
        "name",
        "patience",
    }
    assert catalog.models["transformer"].protocol == "thesis"


def test_a_parameter_keeps_its_column(tmp_path):
    Path("own.py").write_text(
        "from tests.toy import Toy\nclass Own(Toy):\n"
        "    def __init__(self, *, embedding_size, classes, weights):\n"
        "        super().__init__(embedding_size=embedding_size, classes=classes, hidden_size=2)\n"
    )
    write_project(tmp_path, '[models.own]\nclass = "own:Own"\nprotocol = "short"')
    trials = nlitune.optimize("tiny-own-mini", space={"weights": ["a", "b"]}, max_epochs=1).trials
    assert sorted(trials["weights"]) == ["a", "b"]
