"""A worker's side of its claims on one study: what it holds, and telling the database."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.search.pruners import Scoreboard
from nlitune.storage.checkpoint_files import (
    checkpoint_name,
    checkpoint_path,
    discard_older,
    saved_checkpoints,
)
from nlitune.storage.database import Database
from nlitune.storage.packing import pack_labels
from nlitune.storage.studies import Study
from nlitune.training.checkpoints import save_checkpoint
from nlitune.training.member import TrialProgress
from nlitune.training.scoring import Scores
from nlitune.workers.claims import Claim
from nlitune.workers.recording import Update, record

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class ClaimedTrial:
    """A claim and the member that trains it."""

    claim: Claim
    member: TrialProgress

    def __post_init__(self) -> None:
        self.saved_epochs = self.member.epochs
        self._began = self.member.epochs, self.member.seconds

    @property
    def pace(self) -> float | None:
        """The seconds for each epoch since the claim, whatever machine trained the earlier ones."""
        epochs, seconds = self.member.epochs - self._began[0], self.member.seconds - self._began[1]
        return seconds / epochs if epochs else None


@dataclass(frozen=True)
class Ending:
    """Why a trial ends, and with what."""

    stop_reason: str
    scores: Scores | None = None
    error: str | None = None


class Reporter:
    """Writes curves, checkpoints and endings, and forgets each claim that ends or is lost."""

    def __init__(self, database: Database, home: Home, study: Study, worker: str) -> None:
        self.held: dict[int, ClaimedTrial] = {}
        self.board = Scoreboard()
        self._database = database
        self._home = home
        self._study = study
        self._worker = worker
        self._cursor = None if study.settings.pruner == "none" else 0
        self.last_save = time.monotonic()

    def report(self) -> None:
        """Store the epochs trained since the last call, and learn the other workers'."""
        self._send({cell: self._update(holding) for cell, holding in self.held.items()})

    def checkpoint(self) -> None:
        """Save every member that has moved since it was last saved."""
        self._save(dict.fromkeys(self.held))
        self.last_save = time.monotonic()

    def end(self, endings: Mapping[int, Ending], *, save: bool = True) -> None:
        """End some trials. With `save`, each leaves its weights or what a successor needs."""
        if save:
            self._save(endings)
        else:
            held = self.held.keys() & endings.keys()
            self._send({cell: self._update(self.held[cell], endings[cell]) for cell in held})

    def _save(self, endings: Mapping[int, Ending | None]) -> None:
        self.report()  # a worker that has lost a claim must not even leave a file
        files = {
            cell: self._write(self.held[cell], endings[cell])
            for cell in sorted(endings)
            if cell in self.held
        }
        lost = self._send(
            {
                cell: self._update(self.held[cell], endings[cell], file.name if file else None)
                for cell, file in files.items()
                if cell in self.held
            }
        )
        for cell, file in files.items():
            if file and cell not in lost:
                discard_older(file)
            elif file and file in saved_checkpoints(self._home, self._study.uuid, cell)[1:]:
                file.unlink(missing_ok=True)

    def _write(self, holding: ClaimedTrial, ending: Ending | None) -> Path | None:
        """Write a member's file, if it has anything new to save."""
        claim, member = holding.claim, holding.member
        is_final = bool(ending and ending.scores)
        if not (is_final or (member.best_epoch and member.epochs > holding.saved_epochs)):
            return None
        name = checkpoint_name(claim.cell, claim.trial, None if is_final else member.epochs)
        path = checkpoint_path(self._home, self._study.uuid, name)
        # Only a run with a higher cap can go on from a finished trial.
        capped = ending is not None and ending.stop_reason == "max_epochs"
        try:
            save_checkpoint(path, member, resumable=capped or not is_final)
        except NlituneError:
            # If this worker was paused here, its successor has tidied the half-written file away.
            self.report()
            if claim.cell in self.held:
                raise
            return None
        holding.saved_epochs = member.epochs
        return path

    def _update(
        self, holding: ClaimedTrial, ending: Ending | None = None, checkpoint: str | None = None
    ) -> Update:
        member = holding.member
        attributes: dict[str, Any] = {"seconds": member.seconds, "pace": holding.pace}
        predictions = None
        if best := member.best:
            attributes["best_epoch"] = member.best_epoch
            attributes |= {"dev_loss": best.dev_loss, "dev_accuracy": best.dev_accuracy}
        if checkpoint:
            attributes["checkpoint"] = checkpoint
        if ending:
            attributes["stop_reason"] = ending.stop_reason
        if ending and ending.error:
            attributes["error"] = ending.error
        if ending and (scores := ending.scores):
            attributes |= {
                "converged": member.converged(ending.stop_reason),
                "train_accuracy": scores.train_accuracy,
                "test_accuracy": scores.test_accuracy,
                "test_f1": scores.test_f1,
            }
            predictions = {
                "dev": pack_labels(scores.dev_predictions),
                "test": pack_labels(scores.test_predictions),
            }
        return Update(holding.claim, member.curve, attributes, predictions)

    def _send(self, updates: Mapping[int, Update]) -> set[int]:
        """Returns the cells whose claims turned out to be lost."""
        receipt = self._database.write(
            record, self._study.uuid, self._worker, list(updates.values()), self._cursor
        )
        ended = {cell for cell, update in updates.items() if "stop_reason" in update.attributes}
        for cell in ended | receipt.lost:
            del self.held[cell]
        if receipt.lost:
            logger.warning(
                "%s: lost the claim on %d cells, which other workers now train. Nothing more is "
                "written for them here.",
                *(self._study.name, len(receipt.lost)),
            )
        if self._cursor is not None:
            self._cursor = receipt.cursor
            for report in receipt.reports:
                self.board.record(*report)
            self.board.end(receipt.done)
        return receipt.lost
