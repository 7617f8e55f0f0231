"""The state of each cell, read off its trials.

A claim is a RUNNING trial whose `worker` attribute names a live worker. A trial that its worker
gave back is WAITING, and the next worker goes on with the same trial. Nothing else records who
holds or has finished a cell, so nothing can disagree with the trials, however a study is renamed,
copied or deleted.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from sqlalchemy import Connection

from nlitune.storage.optuna_tables import Trial, read_trials
from nlitune.storage.studies import Study

MAX_FAILURES = 3

CLAIM_ATTRIBUTES = (
    *("study_uuid", "cell", "enqueued", "withdrawn", "worker", "host", "cost"),
    *("steps", "checkpoint", "saved_on", "stop_reason", "failures", "faults", "error"),
)
"""The trial attributes that decide a cell's state, and who may take it."""

CellState = Literal["waiting", "running", "done", "failed"]


@dataclass(frozen=True)
class Cell:
    """A grid's cell, or one position in a sampler's sequence.

    It has one trial, and a further one for each retry after a failure.
    """

    index: int
    attempts: list[Trial] = field(default_factory=list)
    enqueued: Trial | None = None  # from `enqueue_trial`, until a worker takes it

    def latest(self, key: str, default: Any = None) -> Any:
        """An attribute of the last attempt."""
        found = self.attempts[-1].attributes.get(key) if self.attempts else None
        return default if found is None else found

    @property
    def open_attempt(self) -> Trial | None:
        """Its unfinished trial, whose worker may have died or given it back."""
        last = self.attempts[-1] if self.attempts else None
        return last if last and last.state in ("RUNNING", "WAITING") else None

    @property
    def is_enqueued(self) -> bool:
        return self.enqueued is not None

    @property
    def is_done(self) -> bool:
        """Whether it has its result. Diverging is a result; a state set by hand is none."""
        ended = self.latest("stop_reason") not in (None, "interrupted", "error")
        # A trial that ends while the dashboard copies it can come out RUNNING, with a reason.
        return ended and not self.open_attempt

    @property
    def has_score(self) -> bool:
        return self.is_done and self.attempts[-1].state != "FAIL"

    @property
    def has_failed(self) -> bool:
        return self.latest("failures", 0) >= MAX_FAILURES and not self.open_attempt

    @property
    def has_ended(self) -> bool:
        return self.is_done or self.has_failed

    @property
    def faults(self) -> list[list[str]]:
        """The worker and its host, for each time that one raised or died without progress."""
        return list(self.latest("faults", []))

    @property
    def saved_on(self) -> dict[str, str]:
        """The `host` and the `home` of its last checkpoint; empty if it has none."""
        saves = (trial.attributes.get("saved_on") for trial in reversed(self.attempts))
        return next(filter(None, saves), {})

    def after_failure(self) -> dict[str, Any]:
        """Its attributes once its present worker has failed it."""
        faults = [*self.faults, [self.latest("worker"), self.latest("host")]]
        return {"failures": self.latest("failures", 0) + 1, "faults": faults}

    @property
    def holder(self) -> str | None:
        """The worker that last claimed it and has not given it back, alive or dead."""
        is_held = self.attempts and self.attempts[-1].state == "RUNNING"
        return self.latest("worker") if is_held else None

    def state(self, live_workers: Collection[str]) -> CellState:
        if self.is_done:
            return "done"
        if self.holder in live_workers:
            return "running"
        return "failed" if self.has_failed else "waiting"


def read_cells(
    connection: Connection,
    studies: Sequence[Study],
    keys: Collection[str] | None = CLAIM_ATTRIBUTES,
) -> dict[int, list[Cell]]:
    """Each study's cells, by study id."""
    trials = defaultdict(list)
    for trial in read_trials(connection, [study.id for study in studies], keys):
        trials[trial.study_id].append(trial)
    return {study.id: _lay_out(study, trials[study.id]) for study in studies}


def is_complete(study: Study, cells: Sequence[Cell]) -> bool:
    """Whether a study has a winner and nothing left to do. A sampler makes up for failed cells."""
    scored = sum(cell.has_score for cell in cells)
    made_up = study.spec.sampler != "grid" and scored >= study.planned
    return scored > 0 and all(cell.has_ended if made_up else cell.is_done for cell in cells)


def _lay_out(study: Study, trials: Sequence[Trial]) -> list[Cell]:
    """The started cells, one for each enqueued trial, and as many more as the study plans."""
    cells: dict[int, Cell] = {}
    withdrawn = set()  # their numbers are not given again, since a worker may remember them
    for trial in (trial for trial in trials if _is_own(study, trial)):
        index = trial.attributes["cell"]
        if trial.attributes.get("withdrawn"):
            cells.pop(index, None)
            withdrawn.add(index)
        elif not cells.setdefault(index, Cell(index)).is_done:
            cells[index].attempts.append(trial)
    size, grid_size = study.planned, 0
    if study.spec.sampler == "grid":
        grid_size = study.spec.space.size or 0
    elif not study.spec.by_tune:  # a further cell for each with no score, up to twice as many
        size += min(size, sum(cell.has_ended and not cell.has_score for cell in cells.values()))

    # A grid's own cells keep their numbers, so enqueued ones come after them.
    taken = cells.keys() | withdrawn
    free = (index for index in itertools.count(grid_size) if index not in taken)
    enqueued = [t for t in trials if t.state == "WAITING" and "cell" not in t.attributes]
    for trial, index in zip(enqueued, free, strict=False):
        cells[index] = Cell(index, enqueued=trial)
    missing = grid_size if size == grid_size else max(0, size - len(cells))
    unstarted = sorted({*range(grid_size or size + len(withdrawn))} - cells.keys() - withdrawn)
    cells |= {index: Cell(index) for index in unstarted[:missing]}
    return [cells[index] for index in sorted(cells)]


def _is_own(study: Study, trial: Trial) -> bool:
    """False for a trial that another program added, or that `add_trials` brought from elsewhere."""
    return trial.attributes.get("study_uuid") == study.uuid and "cell" in trial.attributes
