"""The state of each cell, read off its trials.

A claim is a RUNNING trial whose `worker` attribute names a worker with an unexpired lease.
Nothing else records who holds or has finished a cell, so nothing can disagree with the trials,
however a study is renamed, copied or deleted.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection

from nlitune.tuning.optuna_tables import Trial, read_trials
from nlitune.tuning.studies import Study

MAX_FAILURES = 3

CLAIM_ATTRIBUTES = ("cell", "worker", "cost", "failures", "epochs", "stop_reason")
"""The trial attributes that decide a cell's state."""

CellState = Literal["waiting", "running", "done", "failed"]


@dataclass(frozen=True)
class Cell:
    """A grid's cell, or one position in a sampler's sequence, with every attempt at it."""

    index: int
    attempts: list[Trial] = field(default_factory=list)

    def latest(self, key: str, default: Any = None) -> Any:
        """An attribute of the last attempt."""
        return self.attempts[-1].attributes.get(key, default) if self.attempts else default

    @property
    def open_attempt(self) -> Trial | None:
        """Its RUNNING trial, whose worker may have died."""
        last = self.attempts[-1] if self.attempts else None
        return last if last and last.state == "RUNNING" else None

    @property
    def is_done(self) -> bool:
        """Whether it has its result. Diverging is a result; a state set by hand is none."""
        return self.latest("stop_reason") not in (None, "interrupted", "error")

    @property
    def has_failed(self) -> bool:
        return self.latest("failures", 0) >= MAX_FAILURES

    def state(self, live_workers: Collection[str]) -> CellState:
        if self.is_done:
            return "done"
        if self.open_attempt and self.latest("worker") in live_workers:
            return "running"
        return "failed" if self.has_failed else "waiting"


def read_cells(
    connection: Connection,
    studies: Sequence[Study],
    keys: Collection[str] | None = CLAIM_ATTRIBUTES,
) -> dict[int, list[Cell]]:
    """Each study's planned cells, by study id. Trials that other programs added are left out."""
    cells = {study.id: [Cell(index) for index in range(study.planned)] for study in studies}
    for trial in read_trials(connection, list(cells), keys):
        if trial.attributes.get("cell") in range(len(cells[trial.study_id])):
            cells[trial.study_id][trial.attributes["cell"]].attempts.append(trial)
    return cells
