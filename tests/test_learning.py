"""A winner that has learnt nothing is called that, wherever a winner is named."""

from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.results.learning import learnt_nothing
from tests.dashboard.serving import ask, serving

STUDY = "tiny-toy-mini.one.e3"
SAID = "has learnt nothing: it gives one class to 100.0% of the dev pairs"


@pytest.mark.parametrize(
    ("accuracy", "mcc", "share", "sign"),
    [
        (0.85, 0.0, 1.0, "one class to 100.0%"),
        (0.86, 0.24, 0.99, "one class to 99.0%"),  # one rare pair is right, which may be luck
        (0.70, 0.05, 0.75, "70.0%, is no better than the majority class's 85.0%"),
        (0.85, None, None, "no better"),
        (0.94, 0.74, 0.91, None),  # it finds nine of the fifteen rare pairs
        (0.80, 0.53, 0.67, None),  # it finds fourteen, at the price of false alarms
        (None, None, None, None),
    ],
)
def test_on_100_pairs_of_which_15_are_rare(accuracy, mcc, share, sign):
    row = {"dev_accuracy": accuracy, "dev_mcc": mcc, "dev_top_share": share, "dev_pairs": 100}
    row = pd.Series(row | {"majority_dev_accuracy": 0.85, "state": "COMPLETE"})
    assert sign in learnt_nothing(row) if sign else not learnt_nothing(row)
    assert not learnt_nothing(row.replace("COMPLETE", "RUNNING"))


def test_every_command_says_it(project, nlitune_cli, caplog):
    project.write_text(project.read_text() + "[spaces.one]\nlearning_rate = 0.1\nhidden_size = 4")
    good = nlitune.optimize(f"{STUDY}.before")
    assert (good.warnings, good.winners["dev_top_share"][0] < 0.9) == ({}, True)
    assert "learnt" not in caplog.text + nlitune_cli("status").out

    for split, premise in {"train": "cat", "dev": "dog", "test": "fox"}.items():
        rows = [
            "premise,hypothesis,label",
            *[f"{premise},red,no"] * 17,
            *[f"{premise},red,yes"] * 3,
        ]
        Path(f"{split}.csv").write_text("\n".join(rows))
    assert f"The winner {SAID}" in nlitune_cli("optimize", "--study", STUDY).out
    assert f"{STUDY}: The winner {SAID}" in nlitune_cli("status").out
    assert f"This model {SAID}" in nlitune_cli("export", "--study", STUDY, "--out", "model").err
    caplog.clear()
    run = nlitune.optimize(STUDY)
    assert run.warnings == {STUDY: f"The winner {SAID}."}
    assert SAID in caplog.text
    assert SAID in run._repr_html_()
    assert f"The winner on tiny {SAID}" in nlitune.analyze(STUDY).summary
    with serving() as server:
        assert SAID in ask(server, "/nlitune/studies/2")[1]
