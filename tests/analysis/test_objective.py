"""Every choice goes by the study's objective. Here dev loss always points the other way."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import nlitune
from nlitune.spreadsheet import write_csv
from tests.analysis.simulation import curves_of, grid_trials, noisy_trials, rising, tables_of


def by_f1(datasets="a", **settings):
    """Trial 7 has the highest dev F1, and trial 24 the lowest dev loss."""
    trials = grid_trials(rising, datasets, metric="f1", **settings)
    return trials.assign(dev_f1=0.9 - abs(trials.cell - 7) / 100)


def test_the_report_and_compare_name_the_trial_with_the_highest_dev_f1():
    write_csv(by_f1(models=["calypso"], space="s"), "trials.csv")
    analysis = nlitune.analyze(from_csv="trials.csv", out="out")
    entries = nlitune.compare(from_csv="trials.csv").entries
    names = "winners", "study_winners", "contenders", "ablation"
    for table in (entries, *(analysis.tables[name] for name in names)):
        (row,) = table.itertuples()
        assert (row.point, row.metric) == ("learning_rate=4e-6, hidden_size=40", "f1")
        assert (row.dev_f1, row.test_accuracy) == pytest.approx((0.9, 0.57))
    assert "Setup: grid, space s, metric f1." in analysis.summary
    page = analysis.report.read_text("utf-8").partition("</main>")[0]
    assert "highest dev macro F1" in page
    assert not re.search("(lowest|of|by) dev loss", page)


def test_maximising_a_score_is_minimising_its_complement():
    plain = noisy_trials(models="mn", seeds=(0, 1), max_epochs=4, epochs=4)
    search = noisy_trials(1, datasets="a", sampler="tpe", study="t", max_epochs=4, epochs=4)
    plain = pd.concat([plain, search], ignore_index=True)
    steps = np.array([0.3, 0.1, 0, 0.2])
    curves = curves_of(plain, lambda trial: trial.dev_loss + np.roll(steps, trial.cell))

    def turned(table):
        return table.assign(dev_mcc=1 - table.dev_loss, dev_loss=1 - table.dev_loss)

    expected = tables_of(plain, curves, replay_seeds=1)
    found = tables_of(turned(plain).assign(metric="mcc"), turned(curves), replay_seeds=1)
    for table in expected:
        if len(rows := expected[table]):
            same = [key for key in rows if not re.search("dev_|setup|metric|chosen_by", key)]
            pd.testing.assert_frame_equal(found[table][same], rows[same], obj=table)
    for table in ("winners", "contenders", "budget", "searches"):
        np.testing.assert_allclose(found[table].dev_mcc, 1 - expected[table].dev_loss)
    assert all(len(expected[table]) for table in ("replay", "regret", "rho_by_cap", "searches"))


def test_a_tie_goes_to_the_lowest_trial_number():
    trials = by_f1("ab").assign(dev_f1=0.5, trial=lambda table: (table.cell + 13) % 25)
    tables = tables_of(trials)
    for name in ("winners", "study_winners", "contenders"):
        assert list(tables[name].test_accuracy) == [0.62, 0.62]
    assert list(tables["regret"].own_accuracy) == [0.62, 0.62]


def test_scores_of_two_metrics_are_never_compared():
    guest = by_f1(models="x", space="other", study="guest")
    search = by_f1(sampler="tpe", study="search")
    tables = tables_of(pd.concat([grid_trials(rising, "a"), by_f1(study="f1"), guest, search]))
    assert set(tables["contenders"].chosen_by) == {"accuracy"}
    assert list(tables["contenders"].dev_accuracy) == pytest.approx([0.74, 0.57, 0.57, 0.57])
    assert tables["searches"].grid_study.item() == "f1"


def test_the_curves_and_the_wider_grid_follow_the_objective():
    trials = grid_trials(rising, "a", metric="f1").assign(dev_f1=lambda table: table.cell / 50)
    curves = curves_of(trials, lambda trial: [0.3, 0.4, 0.5])
    curves["dev_f1"] = np.tile([0.1, 0.48, 0.2], len(trials))
    analysis = nlitune.analyze(trials, curves=curves, replay_seeds=0, out="out")
    assert analysis.summary.endswith("--metric f1")
    texts = re.findall(r'application/json">(.*?)</script>', analysis.report.read_text("utf-8"))
    (figure,) = (json.loads(text) for text in texts if "yaxis2" in text)
    assert figure["layout"]["yaxis2"]["title"]["text"] == "Dev macro F1"
    assert (figure["data"][2]["x"], figure["data"][2]["y"]) == ([2], [0.48])


def test_a_space_over_the_encoder():
    trials = grid_trials(rising, "a", ["transformer"], ["minilm+bert"]).query("hidden_size < 40")
    trials = trials.assign(encoder=trials.hidden_size.map({10: "minilm", 20: "bert"}))
    trials = trials.drop(columns="hidden_size").assign(parameters="encoder learning_rate")
    analysis = nlitune.analyze(trials, out="out")
    assert "transformer with bert won on a." in analysis.summary
    tables = analysis.tables
    assert tables["winners"].point.item() == "learning_rate=2.56e-4, encoder=bert"
    assert tables["winners"].encoder.item() == "bert"
    assert "encoder" in set(tables["variance"].term)
