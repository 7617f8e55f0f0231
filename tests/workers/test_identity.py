"""A study trains what it stored or was asked for, whatever else has gone by the same name."""

import math
import sys
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from tests import encoders
from tests.serving.project import OWN_MODEL, edit
from tests.toy import write_project

OWN = """
[models.own]
class = "edited_mean:Mean"
space = "nine"
protocol = "short"

[spaces.one]
learning_rate = 0.1
hidden_size = 4
"""


def test_an_edited_class_takes_no_result_and_no_checkpoint_of_the_old_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write_project(tmp_path, OWN)
    Path("edited_mean.py").write_text(OWN_MODEL)
    old = nlitune.optimize("tiny-own-mini.e2").trials
    del sys.modules["edited_mean"]
    edit(Path("edited_mean.py"), "return self", "return 0 * self")
    new = nlitune.optimize(["tiny-own-mini.one.e2", "tiny-own-mini.e3"]).trials
    del sys.modules["edited_mean"]
    assert list(new["dev_loss"]) == pytest.approx([math.log(3)] * 10)
    assert old["dev_loss"].min() < 1


def test_each_study_keeps_its_own_frame_of_those_that_share_a_name(tmp_path):
    write_project(tmp_path, OWN)
    frame = pd.read_csv("train.csv")
    first = nlitune.optimize("x-toy-mini.one.e1", datasets={"x": frame}).trials
    second = nlitune.optimize("x-toy-mini.e1", datasets={"x": frame[:30]}, trials=1).trials
    assert first["data_fingerprint"].item() != second["data_fingerprint"].item()
    seeds = nlitune.optimize("x-toy-mini.one.e1", seeds=2).trials
    assert list(seeds["data_fingerprint"]) == [first["data_fingerprint"].item()] * 2
    with pytest.raises(nlitune.NlituneError, match='different pairs as "x"'):
        nlitune.optimize("x-toy-mini.one.e2")
    tagged = nlitune.optimize("x-toy-mini.one.e1", tag="again").trials
    assert tagged["data_fingerprint"].item() == first["data_fingerprint"].item()


def test_a_table_with_a_built_in_protocols_name_keeps_its_other_keys(tmp_path):
    encoders.write_project(tmp_path, pairs=16)
    asked = {"space": {"learning_rate": 1e-2}, "progress": False}
    by_option = nlitune.optimize("signs-transformer-small", max_epochs=2, **asked).trials
    edit(Path("nlitune.toml"), "[spaces.two]", "[protocols.finetune]\nmax_epochs = 2\n[spaces.two]")
    by_table = nlitune.optimize("signs-transformer-small", storage="sqlite:///b.db", **asked).trials
    columns = ["stop_reason", "dev_loss", "trial_key"]
    pd.testing.assert_frame_equal(by_table[columns], by_option[columns])
    assert by_table["stop_reason"].item() == "schedule"
