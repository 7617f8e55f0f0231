"""Reading each study's status from the database, once or again and again."""

import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

from sqlalchemy import Connection

from nlitune.metrics import BY_COLUMN
from nlitune.results.rows import TrialRow, read_rows
from nlitune.results.status import Status, StudyStatus, epochs_left
from nlitune.storage.cells import CLAIM_ATTRIBUTES
from nlitune.storage.database import Database
from nlitune.storage.leases import Worker, read_workers
from nlitune.storage.polling import read_marks
from nlitune.storage.studies import Study, read_by_uuid, read_studies
from nlitune.storage.url import in_command, label, storage_url

_ATTRIBUTES = (
    *CLAIM_ATTRIBUTES,
    *BY_COLUMN,
    "feasible",
    *("epochs", "best_epoch", "test_accuracy", "dev_top_share", "converged", "seconds", "pace"),
)
_UNFINISHED = (None, "interrupted", "max_epochs")
"""The stop reasons of a cell that a higher cap trains further."""


class Watcher:
    """Reads the status again and again, but only the cells of the studies that have changed."""

    def __init__(self, config: str | os.PathLike[str] | None = None) -> None:
        """`config` is the file that the user named, for the commands that go on."""
        self._options = ["--config", shlex.quote(os.fspath(config))] if config else []
        self._known: dict[int, tuple[object, list[TrialRow]]] = {}

    def read(self, connection: Connection, uuids: Collection[str] | None = None) -> Status:
        """The status of the studies with these UUIDs, or of all."""
        studies = read_studies(connection) if uuids is None else read_by_uuid(connection, uuids)
        return self.status_of(connection, studies)

    def status_of(self, connection: Connection, studies: Sequence[Study]) -> Status:
        workers = read_workers(connection)
        found = self._measure(connection, studies, workers)
        measured = {study.id for study in studies}
        if untimed := [status for status in found if status.work_left is None]:
            earlier = [
                other
                for other in read_studies(connection)
                if other.id not in measured and any(each.study.continues(other) for each in untimed)
            ]
            timed = [s for s in (*found, *self._measure(connection, earlier, workers)) if s.pace]
            found = [
                replace(s, guess=_guess(s, timed)) if s.work_left is None else s for s in found
            ]
        uuids = {study.uuid for study in studies}
        asked = [worker for worker in workers if uuids.intersection(worker.lease.studies)]
        return Status(found, [worker for worker in asked if worker.is_live])

    def _measure(
        self, connection: Connection, studies: Sequence[Study], workers: Sequence[Worker]
    ) -> list[StudyStatus]:
        live = {worker.lease.id for worker in workers if worker.is_live}
        crews = defaultdict(list)
        for worker in workers:
            for uuid in worker.lease.studies:
                crews[uuid].append(worker)
        options = self._options
        if label(url := connection.get_execution_options()["url"]) != label(storage_url(None)):
            options = [*options, "--storage", in_command(url)]

        trials = read_marks(connection, [study.id for study in studies])
        marks = {
            s.id: (s.uuid, s.planned, trials[s.id], {w.lease.id for w in crews[s.uuid]} & live)
            for s in studies
        }
        known = dict(self._known)  # other threads share it
        changed = [s for s in studies if s.id not in known or known[s.id][0] != marks[s.id]]
        for study_id, rows in read_rows(connection, changed, live, keys=_ATTRIBUTES).items():
            known[study_id] = marks[study_id], rows
        self._known = known
        return [StudyStatus(s, known[s.id][1], crews[s.uuid], options) for s in studies]


def read_status(database: Database, uuids: Collection[str] | None = None) -> Status:
    return database.read(Watcher().read, uuids)


def status_of(
    connection: Connection, studies: Sequence[Study], config: str | os.PathLike[str] | None = None
) -> Status:
    return Watcher(config).status_of(connection, studies)


def _guess(status: StudyStatus, timed: Sequence[StudyStatus]) -> float | None:
    """The work of a study that has not started, at the pace for each training pair of its like.

    Of the studies of its space, those count that share its protocol and cap, since they are
    likely to be part of the same run, and then those that share its model.
    """
    study, settings = status.study, status.study.spec

    def likeness(other: StudyStatus) -> tuple[bool, bool]:
        theirs = other.study.spec
        return (
            theirs.base.training_keys == settings.base.training_keys,
            theirs.base.model == settings.base.model,
        )

    if not (alike := [each for each in timed if each.study.spec.space == settings.space]):
        return None
    nearest = max(map(likeness, alike))
    pace = fmean(each.pace_per_pair for each in alike if likeness(each) == nearest)
    epochs = dict(status.epochs_left)
    for earlier in (each for each in timed if study.continues(each.study)):
        for row in (row for row in earlier.cells if row.cell.index in epochs):
            left = epochs_left(row, settings.training_keys(row.parameters))
            epochs[row.cell.index] = min(
                epochs[row.cell.index], left * (row.stop_reason in _UNFINISHED)
            )
    return pace * study.record.pairs["train"] * sum(epochs.values())
