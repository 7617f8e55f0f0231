"""How far each study has got: its cells, its best trial so far and the time left."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sqlalchemy import Connection

from nlitune.specs.protocols import Protocol
from nlitune.specs.spec import Parameters
from nlitune.storage.cells import CLAIM_ATTRIBUTES, Cell, CellState, read_cells
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease, live_workers
from nlitune.storage.optuna_tables import read_parameters
from nlitune.storage.studies import Study, read_by_uuid, read_studies

_ATTRIBUTES = (
    *CLAIM_ATTRIBUTES,
    *("best_epoch", "dev_loss", "dev_accuracy", "test_accuracy", "converged", "seconds", "pace"),
)
_UNFINISHED = (None, "interrupted", "max_epochs")
"""The stop reasons of a cell that a higher cap trains further."""


@dataclass(frozen=True)
class CellStatus:
    """A cell's last attempt. Its scores are those of its best epoch so far."""

    index: int
    state: CellState
    trial: int | None
    parameters: Parameters
    worker: str | None
    epochs: int
    best_epoch: int
    dev_loss: float | None
    dev_accuracy: float | None
    test_accuracy: float | None
    stop_reason: str | None
    converged: bool | None
    seconds: float
    pace: float | None  # of this attempt's own epochs, which a checkpoint's may not have had
    error: str | None


@dataclass(frozen=True)
class StudyStatus:
    study: Study
    cells: list[CellStatus]
    guess: float | None = None  # of `work_left`, from a like study, until this one is timed

    @property
    def counts(self) -> Counter[CellState]:
        """How many cells are done, running, waiting and failed."""
        return Counter(cell.state for cell in self.cells)

    @property
    def is_complete(self) -> bool:
        return self.counts["done"] == len(self.cells)

    @property
    def best(self) -> CellStatus | None:
        """The cell with the lowest dev loss so far, finished or not."""
        scored = [c for c in self.cells if c.dev_loss is not None and c.state != "failed"]
        return min(scored, key=lambda cell: cell.dev_loss or 0.0, default=None)

    @property
    def workers(self) -> set[str | None]:
        return {cell.worker for cell in self.cells if cell.state == "running"}

    @property
    def epoch(self) -> int:
        """The epochs that its furthest running cell has finished."""
        return max((cell.epochs for cell in self.cells if cell.state == "running"), default=0)

    @property
    def pace(self) -> dict[int, float]:
        """The seconds that an epoch takes, for each cell that has had one."""
        return {c.index: c.pace or c.seconds / c.epochs for c in self.cells if c.epochs}

    @property
    def work_left(self) -> float | None:
        """The seconds that one worker needs if no dev loss improves again and nothing is pruned.

        It is `guess` until an epoch has been timed.
        """
        pace = self.pace
        if not pace and self.epochs_left:
            return self.guess
        usual = sum(pace.values()) / max(1, len(pace))
        return sum(pace.get(cell, usual) * epochs for cell, epochs in self.epochs_left.items())

    @property
    def epochs_left(self) -> dict[int, int]:
        """The fewest epochs that each unfinished cell has yet to train."""
        protocol = self.study.settings.protocol
        left = [cell for cell in self.cells if cell.state in ("running", "waiting")]
        return {cell.index: _epochs_left(cell, protocol) for cell in left}

    @property
    def fraction_done(self) -> float:
        """The time spent, as a share of that and `work_left` together."""
        spent = sum(cell.seconds for cell in self.cells)
        return spent / (spent + (self.work_left or 0)) if spent else 0.0

    @property
    def seconds_left(self) -> float | None:
        """`work_left`, shared among the workers that are on the study."""
        return None if self.work_left is None else self.work_left / max(1, len(self.workers))


@dataclass(frozen=True)
class Status:
    studies: list[StudyStatus]
    workers: list[Lease]  # the live ones that were asked to run any of the studies

    @property
    def seconds_left(self) -> float | None:
        """The time left over the studies for which it is known; None if it is for none."""
        work = [study.work_left for study in self.studies if not study.is_complete]
        timed = [seconds for seconds in work if seconds is not None]
        return None if work and not timed else sum(timed) / max(1, len(self.workers))


def read_status(database: Database, uuids: Collection[str] | None = None) -> Status:
    """The status of the studies with these UUIDs, or of all."""

    def read(connection: Connection) -> Status:
        studies = read_studies(connection) if uuids is None else read_by_uuid(connection, uuids)
        return status_of(connection, studies)

    return database.read(read)


def status_of(connection: Connection, studies: Sequence[Study]) -> Status:
    live = live_workers(connection)
    found = _measure(connection, studies, live)
    measured = {study.id for study in studies}
    if untimed := [status for status in found if status.work_left is None]:
        earlier = [
            other
            for other in read_studies(connection)
            if other.id not in measured and any(status.study.continues(other) for status in untimed)
        ]
        timed = [each for each in (*found, *_measure(connection, earlier, live)) if each.pace]
        found = [replace(s, guess=_guess(s, timed)) if s.work_left is None else s for s in found]
    uuids = {study.uuid for study in studies}
    return Status(found, [worker for worker in live.values() if uuids.intersection(worker.studies)])


def _measure(
    connection: Connection, studies: Sequence[Study], live: Collection[str]
) -> list[StudyStatus]:
    cells = read_cells(connection, studies, _ATTRIBUTES)
    points = read_parameters(connection, list(cells))
    return [
        StudyStatus(s, [_describe(cell, live, points) for cell in cells[s.id]]) for s in studies
    ]


def _guess(status: StudyStatus, timed: Sequence[StudyStatus]) -> float | None:
    """The work of a study that has not started, at the pace for each training pair of its like.

    Of the studies of its space, those count that share its protocol and cap, since they are
    likely to be part of the same run, and then those that share its model.
    """
    study, settings = status.study, status.study.settings

    def likeness(other: StudyStatus) -> tuple[bool, bool]:
        theirs = other.study.settings
        return theirs.protocol == settings.protocol, theirs.model.name == settings.model.name

    if not (alike := [each for each in timed if each.study.settings.space == settings.space]):
        return None
    nearest = max(map(likeness, alike))
    pace = fmean(
        seconds / each.study.record.pairs["train"]
        for each in alike
        if likeness(each) == nearest
        for seconds in each.pace.values()
    )
    epochs = status.epochs_left
    for earlier in (each for each in timed if study.continues(each.study)):
        for cell in (cell for cell in earlier.cells if cell.index in epochs):
            left = _epochs_left(cell, settings.protocol) * (cell.stop_reason in _UNFINISHED)
            epochs[cell.index] = min(epochs[cell.index], left)
    return pace * study.record.pairs["train"] * sum(epochs.values())


def _describe(cell: Cell, live: Collection[str], points: dict[int, Parameters]) -> CellStatus:
    last = cell.attempts[-1] if cell.attempts else None
    return CellStatus(
        index=cell.index,
        state=cell.state(live),
        trial=last.number if last else None,
        parameters=points[last.id] if last else {},
        worker=cell.latest("worker"),
        epochs=cell.latest("epochs", 0),
        best_epoch=cell.latest("best_epoch", 0),
        dev_loss=cell.latest("dev_loss"),
        dev_accuracy=cell.latest("dev_accuracy"),
        test_accuracy=cell.latest("test_accuracy"),
        stop_reason=cell.latest("stop_reason"),
        converged=cell.latest("converged"),
        seconds=cell.latest("seconds", 0.0),
        pace=cell.latest("pace"),
        error=cell.latest("error"),
    )


def _epochs_left(cell: CellStatus, protocol: Protocol) -> int:
    protocol = protocol.overridden_by(cell.parameters)
    waits_until = cell.best_epoch + protocol.patience if protocol.stop == "patience" else 0
    last = max(protocol.least_epochs, waits_until, cell.epochs + 1)
    return max(0, min(last, protocol.max_epochs or last) - cell.epochs)
