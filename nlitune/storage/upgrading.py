"""Applying the migrations to a database: all in one transaction, so a kill leaves it as it was."""

import copy
import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.home import atomic_write
from nlitune.migrations import FORMAT, upgrade_study
from nlitune.migrations.stored import StoredStudy, StoredTrial
from nlitune.migrations.tables import VERSION, upgrade_tables
from nlitune.storage import optuna_tables, schema
from nlitune.storage.leases import live_workers
from nlitune.storage.owners import note_signed
from nlitune.storage.studies import ANSWERS, RECORD, UUID, Record

logger = logging.getLogger(__name__)


def is_outdated(connection: Connection) -> bool:
    """A study in an earlier format may also have been copied into a current database."""
    return (schema.read_version(connection) or VERSION) < VERSION or bool(_outdated(connection))


def upgrade(connection: Connection, *, is_private_copy: bool = False) -> None:
    """Call it in a transaction that writes."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '1h'")
        connection.exec_driver_sql(f"LOCK TABLE {schema.workers.name} IN EXCLUSIVE MODE")
    if not is_outdated(connection):  # another process was first
        return
    version = schema.read_version(connection) or VERSION
    upgrade_tables(connection, version)
    if version < VERSION and not is_private_copy:
        _refuse_live_workers(connection)
    is_file = connection.dialect.name == "sqlite" and not is_private_copy
    backup = _back_up(Path(str(connection.engine.url.database))) if is_file else None
    for study_id, name in _outdated(connection).items():
        try:
            _upgrade_study(connection, study_id)
        except (LookupError, TypeError, ValueError) as error:
            if backup:
                backup.unlink()
            raise NlituneError(
                f'Study "{name}" is damaged, and cannot be migrated: {error!r:.300}. Nothing was '
                "changed. The release that wrote it can delete it."
            ) from error


def _outdated(connection: Connection) -> dict[int, str]:
    """The studies' names, by id."""
    return {
        study_id: name
        for study_id, name, found in optuna_tables.read_studies(connection, [UUID, RECORD])
        if found.keys() == {UUID, RECORD} and found[RECORD]["format"] < FORMAT
    }


def _refuse_live_workers(connection: Connection) -> None:
    for worker in live_workers(connection).values():
        raise NlituneError(
            "This database must be migrated, and a worker of an older nlitune is running on it "
            f"({worker.host}, process {worker.pid}). Stop it or let it finish, and run this "
            "command again. Nothing was changed."
        )


def _back_up(path: Path) -> Path:
    """Through another connection, which sees the database as it was before this transaction."""
    names = (path.with_name(f"{path.name}.backup{number or ''}") for number in range(10**6))
    backup = next(name for name in names if not name.exists())
    try:
        with (
            atomic_write(backup) as scratch,
            closing(sqlite3.connect(path)) as source,
            closing(sqlite3.connect(scratch)) as target,
        ):
            scratch.chmod(path.stat().st_mode)
            source.backup(target)
    except (OSError, sqlite3.Error) as error:
        raise NlituneError(
            f"{path} must be migrated, and its backup cannot be written: {error}. Nothing was "
            "changed."
        ) from None
    logger.info("Migrating %s to this release's format. Its backup is %s.", path, backup.name)
    return backup


def _upgrade_study(connection: Connection, study_id: int) -> None:
    _, name, attributes = optuna_tables.read_studies(connection, [UUID, RECORD, ANSWERS], study_id)[
        0
    ]
    before = {
        trial.id: StoredTrial(trial.number, trial.state, trial.attributes, {})
        for trial in optuna_tables.read_trials(connection, [study_id])
    }
    for trial_id, key, value in optuna_tables.read_hidden(connection, [study_id], "nlitune:"):
        before[trial_id].hidden[key] = value
    after = copy.deepcopy(before)
    study = StoredStudy(name, attributes, list(after.values()))
    upgrade_study(study)

    spec = Record.model_validate(study.record).settings
    points = optuna_tables.read_parameters(connection, [study_id])
    optuna_tables.set_study_attributes(connection, study_id, study.attributes)
    note_signed(connection, attributes[UUID])
    own = {trial.number for trial in study.own_trials}
    for trial_id, trial in ((id_, trial) for id_, trial in after.items() if trial.number in own):
        with suppress(ValidationError):  # an enqueued point that could not run has no key
            trial.attributes["trial_key"] = spec.config(points[trial_id]).key
        dropped = dict.fromkeys(before[trial_id].attributes)
        optuna_tables.set_attributes(connection, {trial_id: dropped | trial.attributes})
        optuna_tables.set_hidden(connection, {trial_id: trial.hidden})
        if trial.state != before[trial_id].state:
            optuna_tables.set_state(connection, trial_id, trial.state)
