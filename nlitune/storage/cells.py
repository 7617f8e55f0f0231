"""The state of each cell, read off its trials.

A claim is a RUNNING trial whose `worker` attribute names a worker with an unexpired lease.
Nothing else records who holds or has finished a cell, so nothing can disagree with the trials,
however a study is renamed, copied or deleted.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection

from nlitune.storage.optuna_tables import Trial, read_trials
from nlitune.storage.studies import Study

MAX_FAILURES = 3

CLAIM_ATTRIBUTES = (
    *("cell", "worker", "host", "home", "cost"),
    *("epochs", "checkpoint", "stop_reason", "failures", "error"),
)
"""The trial attributes that decide a cell's state, and who may take it."""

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
        ended = self.latest("stop_reason") not in (None, "interrupted", "error")
        # A trial that ends while the dashboard copies it can come out RUNNING, with a reason.
        return ended and not self.open_attempt

    @property
    def faults(self) -> list[Trial]:
        """The attempts that raised, or died without progress."""
        return [attempt for attempt in self.attempts if "error" in attempt.attributes]

    @property
    def last_save(self) -> dict[str, Any]:
        """The attributes of the last attempt that saved a checkpoint; empty if none did."""
        saves = (t.attributes for t in reversed(self.attempts) if "checkpoint" in t.attributes)
        return next(saves, {})

    @property
    def has_failed(self) -> bool:
        return self.latest("failures", 0) >= MAX_FAILURES and not self.open_attempt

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
    """Each study's cells, by study id. Trials that other programs added are left out."""
    attempts: dict[int, dict[int, list[Trial]]] = {study.id: defaultdict(list) for study in studies}
    for trial in read_trials(connection, list(attempts), keys):
        if "worker" in trial.attributes and "cell" in trial.attributes:
            attempts[trial.study_id][trial.attributes["cell"]].append(trial)
    return {study.id: _lay_out(study, attempts[study.id]) for study in studies}


def _lay_out(study: Study, attempts: dict[int, list[Trial]]) -> list[Cell]:
    """A sampler gets a further cell for each that ends with no score, up to twice those planned."""
    size = study.planned
    if study.settings.sampler != "grid":
        started = [Cell(index, trials) for index, trials in attempts.items()]
        scoreless = sum(
            c.has_failed or (c.is_done and c.attempts[-1].state == "FAIL") for c in started
        )
        size += min(scoreless, size)
    size = max(size, max(attempts, default=0) + 1)
    return [Cell(index, attempts.get(index, [])) for index in range(size)]
