"""The connection to SQLite or PostgreSQL, whose transactions wait out an outage."""

import logging
import os
import random
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql
from optuna.storages import RDBStorage
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError, IntegrityError

from nlitune.errors import NlituneError
from nlitune.storage import postgresql
from nlitune.storage.optuna_tables import delete_study
from nlitune.storage.url import label

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

SQLITE_BUSY_SECONDS = 60
BRIEF_PATIENCE = 2
BRIEF_SILENCE = 5
"""How long a worker that has been asked to stop waits for one answer, in seconds."""


class ReadOnlyError(NlituneError):
    """The database cannot be written to."""


class Database:
    """A database with Optuna's tables and ours."""

    def __init__(self, url: URL, *, patience: float, stall_seconds: float = 60) -> None:
        """Outages are waited out for `patience` seconds.

        PostgreSQL ends a transaction of ours that stalls for `stall_seconds`, so that a paused
        worker cannot keep a lock. A server that is silent for half as long counts as an outage.
        """
        self.url = self._connects_to = url
        self.label = label(url)
        self.patience = patience
        self.should_give_up: Callable[[], bool] = lambda: False  # cuts the patience to a moment
        self._unreachable_since: float | None = None
        self._final_failure: NlituneError | None = None
        self._stall_seconds = stall_seconds
        self._copy: TemporaryDirectory[str] | None = None
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self._engine = _sqlite(url)
            self._optuna_options: dict[str, Any] = {
                "connect_args": {"timeout": SQLITE_BUSY_SECONDS}
            }
        else:
            self._optuna_options = postgresql.engine_options(url, self._longest_silence)
            self._engine = postgresql.create_engine(url, self._optuna_options, stall_seconds)

    def read(
        self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `work(connection, ...)` on one snapshot of the database."""
        options = {} if self.is_sqlite else {"isolation_level": "REPEATABLE READ"}
        return self._transact(options, lambda connection: work(connection, *args, **kwargs))

    def write(
        self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Call `work(connection, ...)` in one transaction.

        If the answer to a commit is lost, `work` runs again, so it must be safe to repeat.
        """
        if self._copy:
            raise ReadOnlyError(f"{self.label} is read-only for you. Nothing was changed.")
        return self._transact({"writes": True}, lambda conn: work(conn, *args, **kwargs))

    def require_writable(self) -> None:
        """Refuse a read-only SQLite file, before a step that no transaction would undo."""
        if self.is_sqlite:
            require_writable(Path(str(self.url.database)))

    def optuna_storage(self, *, pooled: bool = False) -> RDBStorage:
        """The same database for Optuna's own API. This creates Optuna's tables if need be.

        Nobody closes an Optuna study, and while a connection is open SQLite leaves new results in
        its log, where a copy of the file misses them. So none stays open, unless `pooled`: the
        caller must then dispose of the engine.
        """
        pool = {"pool_pre_ping": True} if pooled else {"poolclass": sql.NullPool}
        try:
            return _OptunaStorage(self, self._connects_to, self._optuna_options | pool)
        except RuntimeError as error:
            raise NlituneError(f"Optuna cannot use {self.label}: {error}") from None

    def stand_in_for(self, original: URL, folder: "TemporaryDirectory[str]") -> None:
        """Become a copy that is only read. Its folder goes when it is closed."""
        self.url, self._copy = original, folder
        file = self._connects_to.set(database=Path(str(self._connects_to.database)).as_uri())
        self._connects_to = file.update_query_dict({"mode": "ro", "uri": "true"})

    def close(self) -> None:
        self._engine.dispose()
        if self._copy:
            self._copy.cleanup()

    def _longest_silence(self) -> float:
        if self.should_give_up():
            return BRIEF_SILENCE
        usual = SQLITE_BUSY_SECONDS if self.is_sqlite else self._stall_seconds / 2
        return max(BRIEF_SILENCE, usual)

    def _transact(self, options: dict[str, Any], work: Callable[[Connection], T]) -> T:
        conflicts, options = 0, options | {"url": self.url}
        started = time.monotonic()
        while self._final_failure is None:
            try:
                with self._engine.connect() as link, link.execution_options(**options).begin():
                    result = work(link)
            except DBAPIError as error:
                # A conflict means that another worker got there first; the next try sees that.
                conflicts += isinstance(error, IntegrityError)
                if not (isinstance(error, IntegrityError) and conflicts <= 5):
                    self._wait_out(error, started)
            else:
                if self._unreachable_since is not None:
                    logger.info("The database answers again.")
                self._unreachable_since = None
                return result
        raise self._final_failure

    def _wait_out(self, error: DBAPIError, started: float) -> None:
        """Sleep a little, with jitter, or raise if the fault will not pass or has lasted too long.

        Patience runs from the start of the outage, so a worker that has given up and is tidying
        up does not wait all over again.
        """
        cause = str(error.orig).strip().partition("\n")[0]
        kind = ReadOnlyError if postgresql.forbids(error) else NlituneError
        failure = kind(f"Cannot use the database {self.label}: {cause}")
        if not (_is_locked(error) if self.is_sqlite else postgresql.may_pass(error)):
            self.require_writable()
            raise failure from None
        waited = time.monotonic() - (self._unreachable_since or started)
        # Queueing for SQLite's lock is no outage, nor is a pooled connection that has gone stale.
        is_queueing = self.is_sqlite and waited < self._longest_silence()
        if not (is_queueing or (error.connection_invalidated and waited < 1)):
            if self._unreachable_since is None:
                self._unreachable_since = started
                logger.warning("Waiting for the database %s: %s", self.label, cause)
            if self.should_give_up() and waited > BRIEF_PATIENCE:
                self._final_failure = failure  # each further try could take seconds
            if self._final_failure or waited > self.patience:
                raise failure from None
        time.sleep(random.SystemRandom().uniform(0.5, 1) * min(0.1 + waited / 2, 2))


class _OptunaStorage(RDBStorage):
    def __init__(self, database: Database, url: URL, options: dict[str, Any]) -> None:
        super().__init__(url.render_as_string(hide_password=False), engine_kwargs=options)
        self._database = database

    def delete_study(self, study_id: int) -> None:
        """Optuna's own takes no lock. If a worker adds a row meanwhile, PostgreSQL refuses the
        deletion and Optuna reports success. The dashboard renames by copying and deleting."""
        self._database.write(delete_study, study_id)


def now(connection: Connection) -> float:
    """Unix time on the database's clock, which is the one clock that all workers share."""
    sqlite = connection.dialect.name == "sqlite"
    clock = (
        "(julianday('now') - 2440587.5) * 86400"
        if sqlite
        else "extract(epoch from clock_timestamp())"
    )
    return float(connection.exec_driver_sql(f"SELECT {clock}").scalar_one())


def require_writable(path: Path) -> None:
    """Refuse a SQLite file that cannot be written to, or whose folder cannot."""
    for place in (path.parent, path):
        if os.path.lexists(place) and not os.access(place, os.W_OK):
            raise ReadOnlyError(
                f"{place} is read-only for you. Set NLITUNE_HOME to a folder of your own; "
                f"`nlitune merge {path.parent}` then copies these studies into it."
            )


def _is_locked(error: DBAPIError) -> bool:
    """Whether another process holds SQLite's lock, the one fault there that waiting mends."""
    primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def _sqlite(url: URL) -> sql.Engine:
    # SQLite waits for a lock in compiled code, deaf to signals, so it does so in short spells.
    engine = sql.create_engine(url, connect_args={"timeout": BRIEF_SILENCE})

    @sql.event.listens_for(engine, "connect")
    def configure(driver: Any, _: object) -> None:
        driver.isolation_level = None  # the driver would begin too late; see `begin`
        if driver.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
            driver.execute("PRAGMA synchronous = NORMAL")

    @sql.event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A writer takes the lock before it reads, so that what it read still holds.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
