"""Training one point outside any study, in a way that an interruption does not undo."""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from nlitune import phrases
from nlitune.data.cache import digest
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.serving.trust import source_of
from nlitune.specs.protocols import Protocol
from nlitune.specs.spec import Parameters
from nlitune.training.checkpoints import (
    DamagedCheckpointError,
    load_checkpoint,
    require_room,
    save_checkpoint,
)
from nlitune.training.cohort import Cohort
from nlitune.training.engines import Backend
from nlitune.training.progress import TrialProgress
from nlitune.training.scoring import score
from nlitune.training.task import Task

logger = logging.getLogger(__name__)

SAVE_SECONDS = 30
REPORT_SECONDS = 2


def checkpoint_of(task: Task, parameters: Parameters, home: Home) -> Path:
    """A path that only the same training shares. With no schedule, the cap may change."""
    identity = digest(
        [task.dataset, task.embedding, task.data.corpus_fingerprint, task.data.vectors_fingerprint],
        [task.model.model_dump(), source_of(task.model)],
        task.protocol.model_dump(exclude={"max_epochs"} if task.protocol.continuable else None),
        task.seed,
        parameters,
        *([] if task.precision == "float32" else [task.precision]),
    )
    path = home.checkpoints / "retrain" / f"{identity}.safetensors"
    cap = task.protocol.overridden_by(parameters).in_evaluations().max_epochs
    with suppress(DamagedCheckpointError):
        if cap and load_checkpoint(path).epochs > cap:  # that run stays, for a higher cap
            return path.with_stem(f"{identity}.e{cap}")
    return path


def train(task: Task, backend: Backend, parameters: Parameters, checkpoint: Path) -> TrialProgress:
    """Train until the protocol stops, going on from `checkpoint` if it is there."""
    protocol, progress = task.protocol, None
    try:
        progress = load_checkpoint(checkpoint)
        logger.info("Continuing after epoch %s.", _epoch(progress.epochs, protocol))
    except DamagedCheckpointError as error:
        if checkpoint.exists():
            logger.warning("%s Training from the start.", error)
    progress = progress or TrialProgress.fresh(task, 0, parameters)
    weights = sum(map(torch.numel, progress.state.weights.values()))
    require_room(checkpoint.parent, weights=weights, resumable=1, final=0)
    cohort = Cohort(task, backend, [progress])
    saved = reported = time.monotonic()
    try:
        while not progress.stop_reason(protocol):
            cohort.advance(lambda: None)
            if progress.epochs == 1 or time.monotonic() - reported >= REPORT_SECONDS:
                _report(progress, protocol)
                reported = time.monotonic()
            if time.monotonic() - saved >= SAVE_SECONDS:
                save_checkpoint(checkpoint, progress.snapshot())
                saved = time.monotonic()
    except KeyboardInterrupt:
        if done := progress.snapshot().epochs:
            whole = done // protocol.evaluations * protocol.continuable
            way_out = f"; with --max-epochs {whole} it saves the best epoch so far" * bool(whole)
            logger.warning(
                "Stopped after epoch %s. The same command continues%s.",
                _epoch(done, protocol),
                way_out,
            )
        raise
    finally:
        if (snapshot := progress.snapshot()).epochs:
            save_checkpoint(checkpoint, snapshot)
    return progress


def results_of(task: Task, backend: Backend, progress: TrialProgress) -> dict[str, Any]:
    """A trained trial's results, under the names that a trial's have."""
    if progress.best is None:
        raise NlituneError(
            f"Training on {task.dataset} diverged in its first epoch with {progress.parameters}, "
            "so there is no model to save. Tune on that dataset, or try another --seed."
        )
    reason = str(progress.stop_reason(task.protocol))
    if not progress.converged(reason):
        logger.warning("Training stopped (%s) before it converged.", reason)
    scores = score(task, backend, [progress], lambda: None)[progress.key]
    return {
        "best_epoch": progress.best_epoch,
        "epochs": progress.epochs,
        "stop_reason": reason,
        "converged": progress.converged(reason),
        "train_accuracy": scores.train_accuracy,
        "dev_loss": progress.best.dev_loss,
        "dev_accuracy": progress.best.dev_accuracy,
        "test_accuracy": scores.test_accuracy,
        "test_f1": scores.test_f1,
        "seconds": progress.seconds,
        "engine": backend.engine,
        "device": str(backend.device),
    }


def _report(progress: TrialProgress, protocol: Protocol) -> None:
    train_loss, dev_loss, dev_accuracy = progress.curve[-1]
    logger.info(
        "Epoch %s: train loss %.4f, dev loss %.4f, dev accuracy %.1f%% (best: epoch %s)",
        _epoch(progress.epochs, protocol),
        train_loss,
        dev_loss,
        100 * dev_accuracy,
        _epoch(progress.best_epoch, protocol),
    )


def _epoch(evaluation: int, protocol: Protocol) -> str:
    return phrases.epoch(evaluation / protocol.evaluations)
