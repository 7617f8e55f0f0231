"""Deleting studies, with those of their files that no other study needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.housekeeping.cleaning import names, remove, survey_folders
from nlitune.storage import optuna_tables
from nlitune.storage.cells import read_cells
from nlitune.storage.database import Database
from nlitune.storage.leases import live_workers
from nlitune.storage.owners import Owner, sign
from nlitune.storage.studies import UUID, Study, read_studies


@dataclass(frozen=True)
class Deletion:
    """What deleting a study takes away."""

    study: Study
    results: int
    paths: tuple[Path, ...]
    shared_with: str  # who else needs its files, which then stay


def plan_deletions(database: Database, home: Home, studies: Sequence[Study]) -> list[Deletion]:
    """Refuses all if a worker is running any."""
    database.read(_refuse_running, studies)
    cells = database.read(read_cells, studies)
    staying = [study for study in database.read(read_studies) if study not in studies]
    folders = survey_folders(home, database)
    deletions = []
    for study in studies:
        sharers = [f'"{other.name}"' for other in staying if other.uuid == study.uuid]
        paths: tuple[Path, ...] = ()
        if folder := folders.get(study.uuid):
            others = (folder.needed_by | folder.unasked) - {Owner.of(database.url, home)}
            sharers += [names(others)] if others else []
            paths = () if sharers else folder.contents(home)
        results = sum(cell.is_done for cell in cells[study.id])
        deletions.append(Deletion(study, results, paths, " and ".join(sharers)))
    return deletions


def delete_studies(database: Database, home: Home, studies: Sequence[Study]) -> None:
    """Delete all or none. If this is killed after the commit, `clean` removes the files."""
    uuids = {study.uuid for study in studies}
    for uuid in uuids & survey_folders(home, database).keys():
        sign(home, database, uuid)
    database.write(_delete, studies)
    # The databases are asked again, since one may have changed while the user made up their mind.
    for uuid, folder in survey_folders(home, database).items():
        if uuid in uuids and not (folder.needed_by or folder.unasked):
            remove(folder.contents(home))
        elif uuid in uuids and (us := Owner.of(database.url, home)) not in folder.needed_by:
            remove([us.signature(home, uuid)])


def _delete(connection: Connection, studies: Sequence[Study]) -> None:
    for uuid in sorted({study.uuid for study in studies}):
        optuna_tables.find_study(connection, UUID, uuid, lock=True)
    _refuse_running(connection, studies)
    # SQLite reuses the id of a study that someone else has just deleted.
    present = {(study.id, study.uuid) for study in read_studies(connection)}
    for study in (study for study in studies if (study.id, study.uuid) in present):
        optuna_tables.delete_study(connection, study.id)


def _refuse_running(connection: Connection, studies: Sequence[Study]) -> None:
    # Of a study and its copy, workers write to the older.
    originals = {study.uuid: study.id for study in reversed(read_studies(connection))}
    for worker in live_workers(connection).values():
        for study in studies:
            if study.uuid in worker.studies and originals.get(study.uuid) == study.id:
                raise NlituneError(
                    f'A worker is running "{study.name}" ({worker.host}, process {worker.pid}). '
                    "Stop it or let it finish; nothing was deleted."
                )
