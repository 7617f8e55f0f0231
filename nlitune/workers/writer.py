"""A worker's side of its claims on one study: saving their files, then telling the database."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.metrics import BY_COLUMN
from nlitune.results.ranking import standing
from nlitune.results.rows import read_rows
from nlitune.storage import checkpoint_files as files
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.optuna_tables import Attributes
from nlitune.storage.packing import pack_labels
from nlitune.storage.studies import Study, read_one
from nlitune.training.checkpoints import save_checkpoint
from nlitune.training.progress import TrialProgress
from nlitune.training.scoring import Result
from nlitune.workers.claims import Claim
from nlitune.workers.recording import Update, record

logger = logging.getLogger(__name__)

Judge = Callable[[Update], Update]
"""Adds the sampler's constraints to a result, so that the two are stored together."""


@dataclass(eq=False)
class ClaimedTrial:
    """A claim, its training, and how much of that is on disk and in the database."""

    claim: Claim
    progress: TrialProgress
    unsent: dict[str, Any] = field(default_factory=dict)  # attributes for the next update
    resumed_from: Path | None = None  # goes once there is a later checkpoint
    sent_steps: int = 0

    def __post_init__(self) -> None:
        self.saved_steps = self.progress.steps

    def update(self, ending: Attributes | None = None, result: Result | None = None) -> Update:
        progress, best = self.progress, self.progress.best
        attributes = {"seconds": progress.seconds, **self.unsent, **(ending or {})}
        if progress.pace:  # this claim's own, whatever machine trained the earlier epochs
            attributes["pace"] = progress.pace
        if best:
            attributes |= {"best_step": progress.best_step, "best_epoch": best["epoch"]}
            attributes |= {column: best[column] for column in BY_COLUMN if column in best}
        predictions = None
        if result:
            attributes |= {
                "converged": progress.converged(attributes["stop_reason"]),
                **result.scores,
            }
            predictions = {split: pack_labels(each) for split, each in result.predictions.items()}
        return Update(self.claim, progress.curve, attributes, predictions, self.sent_steps)


class TrialWriter:
    """Writes curves, checkpoints and endings, and forgets each claim that ends or is lost."""

    def __init__(
        self, database: Database, home: Home, study: Study, me: Lease, judge: Judge
    ) -> None:
        self._judge = judge
        self.held: dict[int, ClaimedTrial] = {}
        self._database, self._home, self._study, self._me = database, home, study, me
        self.last_save = time.monotonic()

    def save(self, cells: Iterable[int]) -> None:
        """Write a checkpoint for each that has moved. This needs no database."""
        for held in map(self.held.__getitem__, cells):
            progress = held.progress.savable()
            if progress.best_step and progress.steps > held.saved_steps:
                name = files.checkpoint_name(held.claim.cell, progress.config.key, progress.steps)
                self._write(held, progress, name, resumable=True)

    def checkpoint(self) -> None:
        self.save(self.held)
        self.report()
        self.last_save = time.monotonic()

    def report(self) -> None:
        """Store the steps trained since the last call."""
        self.send([held.update() for held in self.held.values()])

    def end(self, cells: Iterable[int], **ending: Any) -> None:
        """End some claims without a result."""
        self.send([self.held[cell].update(ending) for cell in cells])

    def finish(self, reasons: Mapping[int, str], results: Mapping[int, Result]) -> None:
        """End some trials. Each that has a result leaves its weights."""
        for cell in sorted(results):
            held, config = self.held[cell], self.held[cell].claim.config
            # Another study may go on from a trial that was cut short.
            resumable = config.continuable and reasons[cell] in ("max_epochs", "pruned")
            name = files.final_name(cell, config.key, self._me.id)
            self._write(held, held.progress, name, resumable=resumable)
        self.send(
            [self.held[c].update({"stop_reason": reasons[c]}, results.get(c)) for c in reasons]
        )

    def send(self, updates: Sequence[Update]) -> None:
        updates = list(map(self._judge, updates))
        lost = self._database.write(record, self._study.uuid, self._me, updates)
        for update in updates:
            cell, name = update.claim.cell, update.attributes.get("checkpoint", "")
            if cell in lost and files.is_final(name):
                self._discard_if_spare(update.claim, name)
            if cell in lost or "stop_reason" in update.attributes:
                self.held.pop(cell, None)
            else:
                self.held[cell].sent_steps, self.held[cell].unsent = len(update.curve), {}
        if lost:
            logger.warning(
                "%s: lost the claim on %d cells, which other workers now train, or which were "
                "ended in the dashboard. Nothing more is written for them here.",
                *(self._study.name, len(lost)),
            )
        keep = self._study.spec.keep_weights
        if keep and any(update.predictions for update in updates):
            self._keep_best_weights(keep)

    def _write(
        self, held: ClaimedTrial, progress: TrialProgress, name: str, *, resumable: bool
    ) -> None:
        before, path = self._saved(held.claim), self._path(name)
        try:
            save_checkpoint(path, progress, resumable=resumable)
        except NlituneError:
            # If this worker was paused here, its successor has tidied the half-written file away.
            if set(self._saved(held.claim)) <= set(before):
                raise
            return
        held.saved_steps, held.unsent["checkpoint"] = progress.steps, name
        files.discard_superseded(path, held.resumed_from)

    def _discard_if_spare(self, claim: Claim, name: str) -> None:
        """A lone final file stays: the successor can score it without training."""
        others = (file.name for file in self._saved(claim) if file.name != name)
        if any(files.is_final(other) and claim.config.key in other for other in others):
            self._path(name).unlink(missing_ok=True)

    def _keep_best_weights(self, keep: int) -> None:
        study = self._database.read(read_one, self._study.uuid)
        rows = self._database.read(read_rows, [study])[study.id]
        saved = [row for row in rows if row.cell.has_score and row.get("checkpoint")]
        for row in sorted(saved, key=standing)[keep:]:
            self._path(row.get("checkpoint")).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return files.checkpoint_path(self._home, self._study.uuid, name)

    def _saved(self, claim: Claim) -> list[Path]:
        return files.saved_checkpoints(self._home, self._study.uuid, claim.cell)
