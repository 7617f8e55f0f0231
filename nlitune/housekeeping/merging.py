"""Bringing another database's studies into ours, with their checkpoints.

A study joins one of ours that is the same search, or else arrives as a study of its own. Either
way each cell keeps whichever trial is further, so merging again changes nothing.
"""

import itertools
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from nlitune.data.frames import FOLDER as FRAMES
from nlitune.home import Home, atomic_write
from nlitune.housekeeping.sources import Source
from nlitune.results.tunings import findings_path
from nlitune.specs.spec import Parameters
from nlitune.storage import checkpoint_files as files
from nlitune.storage import copying, optuna_tables
from nlitune.storage.cells import Cell, read_cells
from nlitune.storage.database import Database
from nlitune.storage.leases import live_workers
from nlitune.storage.owners import sign
from nlitune.storage.studies import (
    PLANNED,
    RECORD,
    UUID,
    Study,
    lock_study,
    read_one,
    read_studies,
)


@dataclass(frozen=True)
class Merged:
    """What came of one of the source's studies."""

    name: str  # in the source
    into: str
    is_new: bool
    results: int  # that were taken
    unfinished: int  # trials that were taken part-way
    in_training: int  # cells that were left to our workers, though the source's are further
    checkpoints: int = 0  # files that were copied
    weightless: int = 0  # of the source's results that are now ours


@dataclass(frozen=True)
class _Contents:
    """A study's started cells, and their parameters, by index."""

    study: Study
    cells: dict[int, Cell]
    points: dict[int, Parameters]

    @classmethod
    def read(cls, connection: Connection, study: Study) -> "_Contents":
        cells = read_cells(connection, [study], keys=None)[study.id]
        points = optuna_tables.read_parameters(connection, [study.id])
        started = {cell.index: cell for cell in cells if cell.attempts}
        return cls(study, started, {i: points[cell.attempts[-1].id] for i, cell in started.items()})


@dataclass(frozen=True)
class _Incoming:
    """One snapshot of a study in the source."""

    contents: _Contents
    attributes: dict[str, Any]
    trials: dict[int, copying.TrialRows]
    notes: dict[str, str]


def merge_studies(source: Source, database: Database, home: Home) -> Iterator[Merged]:
    """Merge each study in a transaction of its own, and then copy its files."""
    new_names: dict[str, str] = {}
    # Oldest first, so that a study comes after those that it names.
    for study_uuid in dict.fromkeys(study.uuid for study in source.database.read(read_studies)):
        incoming = source.database.read(_read_incoming, study_uuid, new_names)
        merged, ours = database.write(_merge, incoming, new_names)
        new_names[merged.name] = merged.into
        sign(home, database, ours.study.uuid)
        _copy_frames(source.home, home, incoming.contents.study)
        if ours.points == incoming.contents.points:  # or they would tell of other trials
            _copy(findings_path(source.home, study_uuid), findings_path(home, ours.study.uuid))
        yield _copy_checkpoints(source.home, home, incoming.contents, ours, merged)


def _read_incoming(connection: Connection, uuid: str, new_names: Mapping[str, str]) -> _Incoming:
    study = read_one(connection, uuid)
    attributes = copying.read_study_attributes(connection, study.id)
    if confirms := new_names.get(study.spec.confirms):
        attributes[RECORD]["settings"]["confirms"] = confirms
        settings = study.spec.model_copy(update={"confirms": confirms})
        study = replace(study, record=study.record.model_copy(update={"settings": settings}))
    return _Incoming(
        _Contents.read(connection, study),
        attributes,
        copying.read_trial_rows(connection, study.id),
        copying.read_notes(connection, study.id),
    )


def _merge(
    connection: Connection, incoming: _Incoming, new_names: Mapping[str, str]
) -> tuple[Merged, _Contents]:
    theirs = incoming.contents
    if ours := _same_search(connection, theirs):
        study, live = ours.study, live_workers(connection)
        pairs = [(cell, ours.cells.get(index, Cell(index))) for index, cell in theirs.cells.items()]
        further = [(cell, own) for cell, own in pairs if _progress(cell) > _progress(own)]
        taken = [cell for cell, own in further if own.holder not in live]
        new_ids = {}
        for cell in taken:
            own = ours.cells.get(cell.index, Cell(cell.index))
            trial = own.open_attempt or optuna_tables.create_trial(connection, study.id)
            new_ids[cell.attempts[-1].id] = trial.id
        if theirs.study.planned > study.planned:
            optuna_tables.set_study_attributes(
                connection, study.id, {PLANNED: theirs.study.planned}
            )
        in_training = len(further) - len(taken)
    else:
        study = _create(connection, incoming)
        new_ids = {
            id_: optuna_tables.create_trial(connection, study.id).id for id_ in incoming.trials
        }
        copying.write_notes(connection, study.id, incoming.notes, new_ids)
        taken, in_training = list(theirs.cells.values()), 0

    for their_id, our_id in new_ids.items():
        copying.write_trial_rows(connection, our_id, incoming.trials[their_id])
    for trial in (trial for cell in taken for trial in cell.attempts if trial.id in new_ids):
        changes = {"study_uuid": study.uuid}
        if donor := new_names.get(trial.attributes.get("reused_from", "")):
            changes["reused_from"] = donor
        if trial.state == "RUNNING":  # its worker writes to the source alone
            optuna_tables.set_state(connection, new_ids[trial.id], "WAITING")
            changes["stop_reason"] = "interrupted"
        optuna_tables.set_attributes(connection, {new_ids[trial.id]: changes})

    results = sum(cell.is_done for cell in taken)
    merged = Merged(
        theirs.study.name, study.name, not ours, results, len(taken) - results, in_training
    )
    return merged, _Contents.read(connection, study)


def _same_search(connection: Connection, theirs: _Contents) -> _Contents | None:
    """Our study with their settings and data, and the same point in each cell that both have.

    It is locked. Its name does not matter, but a namesake comes first.
    """
    spec = theirs.study.spec
    for study in sorted(read_studies(connection), key=lambda s: s.name != theirs.study.name):
        if (
            study.spec.base_name == spec.base_name
            and study.spec.data_fingerprint == spec.data_fingerprint
            and study.spec.base.source == spec.base.source
            and study.spec.first_points == spec.first_points
            and not study.spec.differences(spec)
        ):
            ours = _Contents.read(connection, lock_study(connection, study.uuid))
            if all(ours.points.get(cell, point) == point for cell, point in theirs.points.items()):
                return ours
    return None


def _progress(cell: Cell) -> tuple[bool, int]:
    """A result outranks any number of epochs, and no result outranks another."""
    return (True, 0) if cell.is_done else (False, cell.latest("steps", 0))


def _create(connection: Connection, incoming: _Incoming) -> Study:
    """A UUID of its own gives it a folder of its own, even in a home that both databases use."""
    name, new_uuid = incoming.contents.study.name, uuid.uuid4().hex
    taken = {taken for _, taken, _ in optuna_tables.read_studies(connection, ())}
    numbered = (f"{name}.merged{number}" for number in itertools.count(2))
    free = next(n for n in itertools.chain([name, f"{name}.merged"], numbered) if n not in taken)
    objective = incoming.contents.study.spec.objective
    optuna_tables.create_study(connection, free, objective, incoming.attributes | {UUID: new_uuid})
    return read_one(connection, new_uuid)


def _copy_checkpoints(
    their_home: Home, home: Home, theirs: _Contents, ours: _Contents, merged: Merged
) -> Merged:
    """Copy the file of each trial that both now have, whichever merge brought the trial."""
    copied = scored = with_weights = 0
    for index, cell in theirs.cells.items():
        own = ours.cells.get(index, Cell(index))
        if any(own.latest(key) != cell.latest(key) for key in ("worker", "steps", "checkpoint")):
            continue
        if not cell.is_done:  # its folder may be ahead of its trial
            paths = files.saved_checkpoints(their_home, theirs.study.uuid, index)[:1]
        elif name := cell.latest("checkpoint"):
            paths = [files.checkpoint_path(their_home, theirs.study.uuid, name)]
        else:
            paths = []
        targets = [files.checkpoint_path(home, ours.study.uuid, path.name) for path in paths]
        copied += sum(map(_copy, paths, targets))
        scored += cell.has_score
        with_weights += cell.has_score and any(map(Path.exists, targets))
    kept = min(scored, theirs.study.spec.keep_weights or scored)
    return replace(merged, checkpoints=copied, weightless=max(0, kept - with_weights))


def _copy_frames(their_home: Home, home: Home, study: Study) -> None:
    """Pairs that were given in Python lie in the home, named after their contents."""
    for source in study.spec.frames.sources.values() if study.spec.frames else ():
        if source.path:
            inside = FRAMES / source.path.name
            _copy(their_home.root / inside, home.root / inside)


def _copy(path: Path, target: Path) -> bool:
    """Returns False if there is nothing to copy, or no need."""
    if target.exists():
        return False
    try:
        original = path.open("rb")
    except (FileNotFoundError, PermissionError):
        return False
    with original, atomic_write(target) as scratch, scratch.open("wb") as copy:
        shutil.copyfileobj(original, copy)
    return True
