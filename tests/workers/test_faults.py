"""Whatever befalls a GPU or an engine, the command finishes, and no cell is charged."""

from pathlib import Path
from unittest.mock import Mock

import optuna
import pandas as pd
import pytest
import torch

import nlitune
from nlitune.results.loading import load_results
from nlitune.training.fused.triton import support
from nlitune.workers import opening, writer
from nlitune.workers.worker import Assignment
from tests.toy import STUDY
from tests.workers import faulty_gpu

pytest.importorskip("triton")

CONCAT = "tiny-concat-mini"
THESIS = ["--study", CONCAT, "--max-epochs", 4, "--checkpoint-seconds", 0]
NINE = [*THESIS, "--space", "nine"]


@pytest.fixture
def on_gpu(project, nlitune_cli, monkeypatch, caplog):
    """Run `optimize` with some faults. Returns its outcome and its warnings about the engines."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(f"import {faulty_gpu.__name__} as gpu; gpu.install()")
    monkeypatch.syspath_prepend(Path("site").absolute())  # for the processes that it starts
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    faulty_gpu.install(monkeypatch.setattr)
    for module in ("nlitune.training.engines", "nlitune.workers.opening"):
        monkeypatch.setattr(f"{module}.choose_device", torch.device)

    def run(faults, *options):
        monkeypatch.setenv("GPU_FAULTS", faults)
        if "check" not in faults:
            monkeypatch.setattr(support, "call_apart", Mock(return_value=None))
        outcome = nlitune_cli("optimize", "--device", "cuda:0", *options)
        warnings = [r.getMessage() for r in caplog.records if r.levelname != "INFO"]
        return outcome, [warning for warning in warnings if " engine " in warning]

    return run


@pytest.fixture
def in_this_process(monkeypatch):
    """A process of its own takes seconds to start."""
    monkeypatch.setattr(Assignment, "needs_own_process", False)


def assert_whole(outcome, cells, engine, device):
    assert outcome.status == 0, outcome.err
    assert "Traceback" not in outcome.err
    attempts = nlitune.load_trials(all_attempts=True)
    assert list(attempts["state"]) == ["COMPLETE"] * cells
    assert {*zip(attempts["engine"], attempts["device"], strict=True)} == {(engine, device)}
    assert not any(trial.user_attrs.get("faults") for trial in stored_trials())


def stored_trials():
    storage = f"sqlite:///{Path('home/studies.db').absolute()}"
    names = optuna.get_all_study_names(storage)
    return [t for n in names for t in optuna.load_study(study_name=n, storage=storage).trials]


def test_faults_at_the_self_check_in_an_epoch_and_at_an_allocation(on_gpu, monkeypatch):
    outcome, warnings = on_gpu("check:crash fused:epoch reference:allocation", *THESIS)
    assert_whole(outcome, 25, "fused", "cpu")
    assert warnings == [
        "The triton engine cannot run here, so the slower fused engine trains: its self-check "
        "failed (its process ended: Aborted).",
        "The fused engine failed on cuda:0 (RuntimeError: CUDA error: an illegal memory access was "
        "encountered). Training goes on from the last checkpoints, with the reference engine.",
        "The reference engine failed on cuda:0 (OutOfMemoryError: CUDA out of memory. Tried to "
        f"allocate 2.00 GiB). {CONCAT} goes on from the last checkpoints, on the CPU.",
    ]
    assert outcome.err.count("resuming 25 cells after epoch 2") == 2
    assert outcome.err.count("Checking the Triton kernels") == 1

    found = load_results().curves
    monkeypatch.setenv("NLITUNE_HOME", "undisturbed")
    nlitune.optimize(CONCAT, max_epochs=4, device="cpu")
    pd.testing.assert_frame_equal(found, load_results().curves, atol=1e-5)


def test_a_crash_before_any_progress_counts_against_the_engine_and_no_cell(on_gpu):
    outcome, (warning,) = on_gpu("triton:crash", *NINE)
    assert_whole(outcome, 9, "fused", "Stand-in")
    assert warning.startswith("The triton engine failed on cuda:0 (its process ended: Aborted)")


def test_a_lone_childs_own_error_is_raised_as_if_it_were_this_process(on_gpu, monkeypatch):
    monkeypatch.setenv("GPU_FAULTS", "fused:disk")
    with pytest.raises(nlitune.NlituneError, match="checkpoint"):
        nlitune.optimize(CONCAT, space="nine", max_epochs=1, device="cuda:0", engine="fused")


@pytest.mark.parametrize(
    ("fault", "saved"), [("epoch", 2), ("copy", 2), ("scoring", 4), ("allocation", 0)]
)
def test_the_fused_engine_goes_on_from_the_triton_engine(on_gpu, in_this_process, fault, saved):
    outcome, warnings = on_gpu(f"triton:{fault}", *NINE)
    assert_whole(outcome, 9, "fused", "Stand-in")
    (warning,) = warnings
    assert warning.startswith("The triton engine failed")
    assert (f"resuming 9 cells after epoch {saved}" in outcome.err) == bool(saved)


def test_a_fault_saves_what_it_can(on_gpu, in_this_process, monkeypatch):
    monkeypatch.setattr("nlitune.training.cohort.COPY_SECONDS", 0)
    outcome, _ = on_gpu("triton:epoch", *NINE, "--checkpoint-seconds", 3600)
    assert "resuming 9 cells after epoch 2" in outcome.err


def test_an_error_that_surfaces_in_a_checkpoint_is_the_devices(
    on_gpu, in_this_process, monkeypatch
):
    def save(*arguments, **options):
        if errors:
            raise errors.pop()
        real_save(*arguments, **options)

    real_save, errors = writer.save_checkpoint, [RuntimeError(faulty_gpu.ILLEGAL)] * 2
    monkeypatch.setattr(writer, "save_checkpoint", save)
    assert_whole(on_gpu("", *NINE)[0], 9, "fused", "Stand-in")


def test_a_model_too_large_for_the_card_takes_no_other_to_the_cpu(on_gpu):
    options = "--study", STUDY, "--engine", "reference"
    outcome, _ = on_gpu("reference:allocation", *NINE, *options)
    assert outcome.status == 0
    devices = nlitune.load_trials().groupby("model")["device"].agg(set).to_dict()
    assert devices == {"concat": {"cpu"}, "toy": {"Stand-in"}}


def test_a_models_own_error_on_a_gpu_is_still_its_cells(on_gpu, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "raise")
    outcome, warnings = on_gpu("", "--study", STUDY, "--max-epochs", 1)
    trials = nlitune.load_trials()
    assert (outcome.status, warnings, set(trials["device"])) == (1, [], {"Stand-in"})
    assert set(trials.query("state == 'FAIL'")["hidden_size"]) == {4}


def test_a_baseline_that_the_gpu_cannot_score_is_scored_on_the_cpu(on_gpu, monkeypatch):
    score = Mock(side_effect=[RuntimeError(faulty_gpu.ILLEGAL), {"test_accuracy": 0.5}])
    monkeypatch.setattr(opening, "answers_untrained", lambda config, data: True)
    monkeypatch.setattr(opening, "untrained_scores", score)
    monkeypatch.setattr("nlitune.workers.run.Run.execute", Mock())
    outcome, _ = on_gpu("", "--study", STUDY)
    assert "The CPU scores it" in outcome.err
    assert [len(call.args) for call in score.call_args_list] == [3, 2]  # the CPU is the default
    assert len(optuna.get_all_study_names("sqlite:///home/studies.db")) == 1


def test_after_a_cuda_error_the_work_leaves_the_users_process(on_gpu, monkeypatch):
    monkeypatch.setattr("nlitune.workers.processes.run_workers", elsewhere := Mock())
    on_gpu("reference:epoch", "--study", STUDY)
    (successor,) = elsewhere.call_args.args[1]
    assert (successor.top_rung, successor.me.device) == (("reference", "cpu"), "cpu")
