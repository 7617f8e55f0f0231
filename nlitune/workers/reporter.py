"""A worker's side of its claims on one study: saving their files, then telling the database."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.storage import checkpoint_files as files
from nlitune.storage.cells import read_cells
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.optuna_tables import Attributes
from nlitune.storage.packing import pack_labels
from nlitune.storage.studies import Study, read_one
from nlitune.training.checkpoints import save_checkpoint
from nlitune.training.progress import TrialProgress
from nlitune.training.scoring import Scores
from nlitune.workers.claims import Claim
from nlitune.workers.recording import Update, record

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class ClaimedTrial:
    """A claim, its training, and how much of that is on disk and in the database."""

    claim: Claim
    progress: TrialProgress
    unsent: dict[str, Any] = field(default_factory=dict)  # attributes for the next update
    sent_epochs: int = 0

    def __post_init__(self) -> None:
        self.saved_epochs = self.progress.epochs
        self._began = self.progress.epochs, self.progress.seconds

    def update(self, ending: Attributes | None = None, scores: Scores | None = None) -> Update:
        progress = self.progress
        attributes = {"seconds": progress.seconds, **self.unsent, **(ending or {})}
        # The pace is this claim's own, whatever machine trained the earlier epochs.
        if epochs := progress.epochs - self._began[0]:
            attributes["pace"] = (progress.seconds - self._began[1]) / epochs
        if best := progress.best:
            attributes["best_epoch"] = progress.best_epoch
            attributes |= {"dev_loss": best.dev_loss, "dev_accuracy": best.dev_accuracy}
        predictions = None
        if scores:
            attributes |= {
                "converged": progress.converged(attributes["stop_reason"]),
                "train_accuracy": scores.train_accuracy,
                "test_accuracy": scores.test_accuracy,
                "test_f1": scores.test_f1,
            }
            predictions = {
                "dev": pack_labels(scores.dev_predictions),
                "test": pack_labels(scores.test_predictions),
            }
        return Update(self.claim, progress.curve, attributes, predictions, self.sent_epochs)


class Reporter:
    """Writes curves, checkpoints and endings, and forgets each claim that ends or is lost."""

    def __init__(self, database: Database, home: Home, study: Study, me: Lease) -> None:
        self.held: dict[int, ClaimedTrial] = {}
        self._database, self._home, self._study, self._me = database, home, study, me
        self.last_save = time.monotonic()

    def save(self, cells: Iterable[int]) -> None:
        """Write a checkpoint for each that has moved. This needs no database."""
        for held in map(self.held.__getitem__, cells):
            progress = held.progress.snapshot()
            if progress.best_epoch and progress.epochs > held.saved_epochs:
                name = files.checkpoint_name(*self._place(held.claim), progress.epochs)
                self._write(held, progress, name, resumable=True)

    def checkpoint(self) -> None:
        self.save(self.held)
        self.report()
        self.last_save = time.monotonic()

    def report(self) -> None:
        """Store the epochs trained since the last call."""
        self.send([held.update() for held in self.held.values()])

    def end(self, cells: Iterable[int], **ending: Any) -> None:
        """End some claims without a result."""
        self.send([self.held[cell].update(ending) for cell in cells])

    def finish(self, reasons: Mapping[int, str], scores: Mapping[int, Scores]) -> None:
        """End some trials with their results. Each that has scores leaves its weights."""
        continuable = self._study.settings.protocol.continuable
        for cell in sorted(scores):
            held = self.held[cell]
            # Another study may go on from a trial that was cut short.
            resumable = continuable and reasons[cell] in ("max_epochs", "pruned")
            name = files.final_name(*self._place(held.claim), self._me.id)
            self._write(held, held.progress, name, resumable=resumable)
        self.send(
            [self.held[c].update({"stop_reason": reasons[c]}, scores.get(c)) for c in reasons]
        )

    def send(self, updates: Sequence[Update]) -> None:
        lost = self._database.write(record, self._study.uuid, self._me, updates)
        for update in updates:
            cell, name = update.claim.cell, update.attributes.get("checkpoint", "")
            if cell in lost and files.is_final(name):
                self._discard_if_spare(update.claim, name)
            if cell in lost or "stop_reason" in update.attributes:
                self.held.pop(cell, None)
            else:
                self.held[cell].sent_epochs, self.held[cell].unsent = len(update.curve), {}
        if lost:
            logger.warning(
                "%s: lost the claim on %d cells, which other workers now train. Nothing more is "
                "written for them here.",
                *(self._study.name, len(lost)),
            )
        keep = self._study.settings.model.keep_weights
        if keep and any(update.predictions for update in updates):
            self._keep_best_weights(keep)

    def _place(self, claim: Claim) -> tuple[int, str]:
        return claim.cell, self._study.trial_key(claim.parameters)

    def _write(
        self, held: ClaimedTrial, progress: TrialProgress, name: str, *, resumable: bool
    ) -> None:
        place = (self._home, self._study.uuid, *self._place(held.claim))
        path = files.checkpoint_path(self._home, self._study.uuid, name)
        before = files.saved_checkpoints(*place)
        try:
            save_checkpoint(path, progress, resumable=resumable)
        except NlituneError:
            # If this worker was paused here, its successor has tidied the half-written file away.
            if set(files.saved_checkpoints(*place)) <= set(before):
                raise
            return
        held.saved_epochs, held.unsent["checkpoint"] = progress.epochs, name
        files.discard_superseded(*place)

    def _discard_if_spare(self, claim: Claim, name: str) -> None:
        """A lone final file stays: the successor can score it without training."""
        saved = files.saved_checkpoints(self._home, self._study.uuid, *self._place(claim))
        if any(files.is_final(file.name) and file.name != name for file in saved):
            files.checkpoint_path(self._home, self._study.uuid, name).unlink(missing_ok=True)

    def _keep_best_weights(self, keep: int) -> None:
        study = self._database.read(read_one, self._study.uuid)
        cells = self._database.read(read_cells, [study], None)[study.id]
        saved = [cell for cell in cells if cell.has_score and cell.latest("checkpoint")]
        saved.sort(key=lambda cell: cell.latest("dev_loss"))
        for name in (cell.latest("checkpoint") for cell in saved[keep:]):
            files.checkpoint_path(self._home, study.uuid, name).unlink(missing_ok=True)
