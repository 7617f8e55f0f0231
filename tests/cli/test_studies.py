"""`optimize`, `list`, `status` and `trials`."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import nlitune
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import rename

pytestmark = pytest.mark.usefixtures("project")

PROMISED_COLUMNS = """study dataset model embedding sampler space protocol pruner max_epochs seed
tag data_fingerprint engine trial state learning_rate hidden_size best_epoch epochs stop_reason
converged train_accuracy dev_loss dev_accuracy test_accuracy test_f1"""


def test_optimize_ends_with_the_winner_beside_the_majority_class(nlitune_cli):
    code, out, err = nlitune_cli("optimize", "--study", STUDY)
    winner = nlitune.load_trials().sort_values("dev_loss").iloc[0]
    assert code == 0
    assert f"Winner by dev loss: trial {winner.trial}, learning_rate={winner.learning_rate}" in out
    assert f"{winner.test_accuracy:.1%} (majority class {winner.majority_test_accuracy:.1%})" in out
    assert "Results go to sqlite:///" in err
    assert "\x1b" not in out + err

    status = nlitune_cli("status", "--study", "tiny-*")[1].splitlines()
    assert status[2].split()[:6] == [STUDY, "9", "0", "0", "0", f"{winner.dev_loss:.4f}"]
    assert nlitune_cli("trials")[1].splitlines()[4].split()[:2] == [str(winner.trial), "COMPLETE"]


def test_status_marks_the_time_of_a_study_that_has_not_started(nlitune_cli, monkeypatch):
    nlitune.optimize(STUDY)
    monkeypatch.setattr("nlitune.workers.run.Run.execute", lambda *_: None)
    nlitune.optimize(STUDY, seed=1)
    finished, waiting = nlitune_cli("status")[1].splitlines()[2:4]
    assert ("~" in finished, "~" in waiting) == (False, True)


def test_a_long_protocol_points_to_the_quick_one(nlitune_cli, monkeypatch):
    monkeypatch.setattr("nlitune.workers.worker.work", lambda *_: None)
    code, _, err = nlitune_cli("optimize", "--study", STUDY, "--protocol", "thesis")
    assert "at least 501 epochs" in err
    assert f"nlitune optimize --study {STUDY} --protocol quick" in err
    assert code == 1  # nothing was trained, and the status says so


def test_csv_and_json_hold_the_same_trials_and_text_stays_text(nlitune_cli):
    trials = nlitune.optimize(STUDY, max_epochs=2).trials
    rename(f"{STUDY}.e2", '=1+1, "[red]"')
    text = nlitune_cli("trials", "--format", "csv", "--curves", "curves.csv.gz")[1]
    table = pd.read_csv(io.StringIO(text))
    assert set(PROMISED_COLUMNS.split()) <= set(table)
    assert set(table["study"]) == {'\'=1+1, "[red]"'}
    assert list(table["dev_loss"]) == pytest.approx(list(trials["dev_loss"]), abs=1e-15)
    assert list(pd.read_csv("curves.csv.gz")["epoch"]) == [1, 2] * 9

    rows = json.loads(nlitune_cli("trials", "--format", "json")[1])
    assert [row["dev_loss"] for row in rows] == list(trials["dev_loss"])
    assert (rows[0]["study"], rows[0]["converged"]) == ('=1+1, "[red]"', False)
    assert '=1+1, "[red]"' in nlitune_cli("status")[1]


def test_a_failed_cell_is_reported_with_its_error(nlitune_cli, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "raise")
    code, out, _ = nlitune_cli("optimize", "--study", STUDY, "--max-epochs", 1)
    assert code == 1
    for text in (out, nlitune_cli("status")[1]):
        assert "RuntimeError: the toy broke" in text
        assert text.count("hidden_size=4") == 3
        assert "--retry-failed" in text


def test_a_group_skips_what_it_cannot_read_and_the_status_says_so(nlitune_cli, tmp_path):
    group = 'datasets = ["tiny"]\nmodels = ["toy"]\nembeddings = ["gone", "mini"]'
    write_project(tmp_path, f'[embeddings.gone]\nen = "gone.vec"\n[groups.both]\n{group}')
    code, out, _ = nlitune_cli("optimize", "--study", "both", "--max-epochs", 1)
    assert code == 1
    assert "9 of 9 trials done" in out
    assert "Skipped for want of their inputs: tiny-toy-gone.e1" in out
    assert f"{STUDY}.e1" in nlitune_cli("trials", "--study", "both")[1]
    rows = {line.split()[0]: line for line in nlitune_cli("list")[1].splitlines() if line}
    assert "missing" in rows["gone"]
    assert "local" in rows["mini"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("optimize --study tiny-toy-minni", f'Did you mean "{STUDY}"?'),
        (f"optimize --study {STUDY}.quik", 'did you mean ".quick"?'),
        ("optimize --study nothing*", "No study matches"),
        ("optimize", "--study"),
        (f"optimize --study {STUDY} --workers 0", "--workers must be at least 1"),
        (f"optimize --study {STUDY} --trials 0", "--trials must be at least 1"),
        (f"optimize --study {STUDY} --config absent.toml", "absent.toml"),
        ("status", "There are no studies"),
    ],
)
def test_a_mistake_gets_one_line_and_creates_nothing(nlitune_cli, command, message):
    code, out, err = nlitune_cli(*command.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not Path("home").exists()


def test_a_malformed_corpus_is_named_with_its_line(nlitune_cli):
    lines = Path("dev.csv").read_text().splitlines()
    lines[4] = "cat, dog," + lines[4]
    Path("dev.csv").write_text("\n".join(lines))
    code, _, err = nlitune_cli("optimize", "--study", STUDY)
    assert code == 1
    assert "dev.csv, line 5" in err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error(nlitune_cli):
    code, _, err = nlitune_cli("optimize", "--study", STUDY, "--device", "cuda")
    assert code == 1
    assert "needs a CUDA GPU" in err


def test_looking_at_results_does_not_import_torch():
    nlitune.optimize(STUDY, max_epochs=1, trials=1)
    script = """
import sys
from nlitune.cli import app
for command in ("--help", "list", "status", "trials"):
    app([command], standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
