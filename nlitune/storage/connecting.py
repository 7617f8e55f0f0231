"""Opening a database: checking its version, and making its tables on the first start."""

import logging
from pathlib import Path

import sqlalchemy as sql
from filelock import FileLock
from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.storage import schema
from nlitune.storage.database import BRIEF_PATIENCE, Database, require_writable
from nlitune.storage.studies import read_studies
from nlitune.storage.url import network_file_system, storage_url

logger = logging.getLogger(__name__)

_CREATION_LOCK = 0x6E6C6974  # any number that no other program uses for an advisory lock


class NoStudiesError(NlituneError):
    """The database does not exist, or nlitune has never written to it."""


def open_database(
    storage: str | None = None, *, create: bool = False, stall_seconds: float = 60
) -> Database:
    """Connect, check the schema's version and, if `create`, make whatever tables are missing."""
    url = storage_url(storage)
    database = Database(url, patience=30 if create else BRIEF_PATIENCE, stall_seconds=stall_seconds)
    absent = NoStudiesError(
        f"There are no studies in {database.label} yet. Start one with `nlitune optimize`, or "
        "name another database with --storage."
    )
    if database.is_sqlite:
        path = Path(str(url.database))
        if create:
            _prepare_sqlite(path)
        elif not path.exists():
            raise absent
    version: int | None
    if database.is_sqlite and create:
        # Held from the first look, because the switch to WAL needs the file to itself.
        with FileLock(f"{url.database}.lock"):
            version = database.read(_schema_version) or _create_tables(database)
    else:
        version = database.read(_schema_version)
    if version is None:
        if not (create or database.read(_holds_studies)):
            raise absent
        version = _create_tables(database)
    _refuse_newer(database, version)
    return database


def require_studies(database: Database) -> None:
    """Check a database that must not be written to, not even to make our tables."""
    _refuse_newer(database, database.read(_schema_version) or 0)
    if not database.read(_holds_studies):
        raise NoStudiesError(f"{database.label} has no studies of nlitune's.")


def _refuse_newer(database: Database, version: int) -> None:
    if version > schema.SCHEMA_VERSION:
        raise NlituneError(
            f"{database.label} has schema version {version}, and this nlitune knows up to "
            f"{schema.SCHEMA_VERSION}. Upgrade nlitune; nothing was changed."
        )


def _prepare_sqlite(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NlituneError(f"Cannot create {path.parent}: {error.strerror}.") from None
    require_writable(path)
    if kind := network_file_system(path):
        logger.warning(
            "%s is on a network file system (%s), where SQLite's locks are not reliable. Run "
            "workers on one machine only, or share a PostgreSQL database.",
            path,
            kind,
        )


def _schema_version(connection: Connection) -> int | None:
    if not sql.inspect(connection).has_table(schema.schema.name):
        return None
    return connection.scalar(sql.select(schema.schema.c.version))


def _holds_studies(connection: Connection) -> bool:
    """`optuna.copy_study` can bring a study of ours to a database that lacks our tables."""
    return sql.inspect(connection).has_table("studies") and bool(read_studies(connection))


def _create_tables(database: Database) -> int:
    """Make the tables under a lock: Optuna crashes when several processes make them at once."""

    def optuna_tables() -> None:
        engine = database.optuna_storage().engine
        if database.is_sqlite and not network_file_system(Path(str(database.url.database))):
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def our_tables(connection: Connection) -> int:
        if (version := _schema_version(connection)) is not None:
            return version
        schema.metadata.create_all(connection)
        connection.execute(schema.schema.insert().values(version=schema.SCHEMA_VERSION))
        return schema.SCHEMA_VERSION

    def under_advisory_lock(connection: Connection) -> int:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        if _schema_version(connection) is None:
            optuna_tables()
        return our_tables(connection)

    if not database.is_sqlite:
        return database.write(under_advisory_lock)
    database.read(lambda _: optuna_tables())  # through `read` for its retries and its errors
    return database.write(our_tables)
