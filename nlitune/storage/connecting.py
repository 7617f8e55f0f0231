"""Opening a database: making its tables on the first start, and migrating an earlier release's."""

from pathlib import Path

import sqlalchemy as sql
from filelock import FileLock
from sqlalchemy import URL, Connection

from nlitune.errors import NlituneError
from nlitune.storage import optuna_tables, schema
from nlitune.storage.database import BRIEF_PATIENCE, Database, ReadOnlyError, require_writable
from nlitune.storage.journal import leave_unsafe_wal, wal_risk
from nlitune.storage.private_copy import private_copy
from nlitune.storage.studies import RECORD
from nlitune.storage.upgrading import is_outdated, upgrade
from nlitune.storage.url import storage_url

_CREATION_LOCK = 0x6E6C6974  # any number that no other program uses for an advisory lock


class NoStudiesError(NlituneError):
    """The database does not exist, or nlitune has never written to it."""


def open_database(
    storage: str | None = None, *, create: bool = False, stall_seconds: float = 60
) -> Database:
    """Connect, and bring the database to today's format. `create` makes it if it is missing.

    Without `create`, one that would have to be written to and cannot is read through a copy.
    """
    url = storage_url(storage)
    database = Database(url, patience=30 if create else BRIEF_PATIENCE, stall_seconds=stall_seconds)
    try:
        _make_current(database, create)
    except BaseException as error:
        database.close()
        if isinstance(error, ReadOnlyError) and not create:
            return private_copy(url)
        raise
    return database


def open_unchanged(url: URL) -> Database:
    """Open a database of nlitune's studies without changing a byte of it."""
    database = Database(url, patience=30)
    if database.is_sqlite or database.read(_needs_writing):
        database.close()
        database = private_copy(url)
    schema.refuse_newer(database.label, database.read(schema.read_version))
    if not database.read(_holds_studies):
        database.close()
        raise NoStudiesError(f"{database.label} has no studies of nlitune's.")
    return database


def _make_current(database: Database, create: bool) -> None:
    absent = NoStudiesError(
        f"There are no studies in {database.label} yet. Start one with `nlitune optimize`, or "
        "name another database with --storage."
    )
    path = Path(str(database.url.database))
    version: int | None
    if database.is_sqlite and create:
        _prepare_sqlite(path)
        # Held from the first look, because the switch to WAL needs the file to itself.
        with FileLock(f"{path}.lock"):
            version = database.read(schema.read_version) or _create_tables(database)
    elif database.is_sqlite and not path.exists():
        raise absent
    elif (version := database.read(schema.read_version)) is None:
        if not (create or database.read(_holds_studies)):
            raise absent
        version = _create_tables(database)
    schema.refuse_newer(database.label, version)
    if database.read(is_outdated):
        if database.is_sqlite:
            require_writable(path)
        database.write(upgrade)
    if database.is_sqlite:
        leave_unsafe_wal(database)


def _prepare_sqlite(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NlituneError(f"Cannot create {path.parent}: {error.strerror}.") from None
    require_writable(path)


def _holds_studies(connection: Connection) -> bool:
    """`optuna.copy_study` can bring a study of ours to a database that lacks our tables."""
    if not schema.has_optuna_tables(connection):
        return False
    return any(found for _, _, found in optuna_tables.read_studies(connection, [RECORD]))


def _needs_writing(connection: Connection) -> bool:
    return _holds_studies(connection) and is_outdated(connection)


def _create_tables(database: Database) -> int:
    """Make the tables under a lock: Optuna crashes when several processes make them at once."""

    def optuna_tables() -> None:
        engine = database.optuna_storage().engine
        if database.is_sqlite and not wal_risk(Path(str(database.url.database))):
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def under_advisory_lock(connection: Connection) -> int:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        if schema.read_version(connection) is None:
            optuna_tables()
        return schema.create_tables(connection)

    if not database.is_sqlite:
        return database.write(under_advisory_lock)
    database.read(lambda _: optuna_tables())  # through `read` for its retries and its errors
    return database.write(schema.create_tables)
