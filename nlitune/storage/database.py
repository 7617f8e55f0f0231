"""The connection to SQLite or PostgreSQL, whose transactions wait out an outage."""

import logging
import random
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql
from optuna.storages import RDBStorage
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError, IntegrityError, InterfaceError, OperationalError

from nlitune.errors import NlituneError
from nlitune.storage.optuna_tables import delete_study
from nlitune.storage.url import label

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

SQLITE_BUSY_SECONDS = 60
BRIEF_PATIENCE = 2
# Faults that waiting does not mend, as the two drivers word them.
_LASTING = (
    "authentication failed", "no password supplied", "does not exist", "no pg_hba.conf entry",
    "disk is full", "No space left", "disk I/O error", "unable to open", "readonly", "no such",
)  # fmt: skip


class Database:
    """A database with Optuna's tables and ours."""

    def __init__(self, url: URL, *, patience: float, stall_seconds: float = 60) -> None:
        """Outages are waited out for `patience` seconds.

        PostgreSQL ends a transaction of ours that stalls for `stall_seconds`, so that a paused
        worker cannot keep a lock.
        """
        self.url = url
        self.label = label(url)
        self.patience = patience
        self.should_give_up: Callable[[], bool] = lambda: False  # cuts the patience to a moment
        self._unreachable_since: float | None = None
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self._engine = _sqlite(url) if self.is_sqlite else _postgresql(url, stall_seconds)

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
        return self._transact({"writes": True}, lambda conn: work(conn, *args, **kwargs))

    def optuna_storage(self) -> RDBStorage:
        """The same database for Optuna's own API. This creates Optuna's tables if need be."""
        try:
            return _OptunaStorage(self)
        except RuntimeError as error:
            raise NlituneError(f"Optuna cannot use {self.label}: {error}") from None

    def close(self) -> None:
        self._engine.dispose()

    def _transact(self, options: dict[str, Any], work: Callable[[Connection], T]) -> T:
        conflicts = 0
        while True:
            try:
                with self._engine.connect() as link, link.execution_options(**options).begin():
                    result = work(link)
            except DBAPIError as error:
                # A conflict means that another worker got there first; the next try sees that.
                conflicts += isinstance(error, IntegrityError)
                if not (isinstance(error, IntegrityError) and conflicts <= 5):
                    self._wait_out(error)
            else:
                if self._unreachable_since is not None:
                    logger.info("The database answers again.")
                self._unreachable_since = None
                return result

    def _wait_out(self, error: DBAPIError) -> None:
        """Sleep a little, with jitter, or raise if the fault will not pass or has lasted too long.

        Patience runs from the start of the outage, so a worker that has given up and is tidying
        up does not wait all over again.
        """
        cause = str(error.orig).strip().partition("\n")[0]
        failure = NlituneError(f"Cannot use the database {self.label}: {cause}")
        may_pass = error.connection_invalidated or isinstance(
            error, OperationalError | InterfaceError
        )
        if not may_pass or any(words in cause for words in _LASTING):
            raise failure from None
        since = self._unreachable_since
        if since is None:
            since = self._unreachable_since = time.monotonic()
            logger.warning("Waiting for the database %s: %s", self.label, cause)
        waited = time.monotonic() - since
        if waited > (BRIEF_PATIENCE if self.should_give_up() else self.patience):
            raise failure from None
        time.sleep(random.SystemRandom().uniform(0.5, 1) * min(0.1 + waited / 2, 2))


class _OptunaStorage(RDBStorage):
    def __init__(self, database: Database) -> None:
        connect = {"timeout": SQLITE_BUSY_SECONDS} if database.is_sqlite else {}
        options = {"pool_pre_ping": True, "connect_args": connect}
        super().__init__(database.url.render_as_string(hide_password=False), engine_kwargs=options)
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


def _sqlite(url: URL) -> sql.Engine:
    engine = sql.create_engine(url, connect_args={"timeout": SQLITE_BUSY_SECONDS})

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


def _postgresql(url: URL, stall_seconds: float) -> sql.Engine:
    try:
        engine = sql.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10})
    except (ImportError, sql.exc.NoSuchModuleError) as error:
        raise NlituneError(
            f"PostgreSQL needs a driver ({error}). Install nlitune with its postgres extra: "
            'pip install ".[postgres]" in its folder.'
        ) from None

    @sql.event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.get_execution_options().get("writes"):
            limit = round(1000 * stall_seconds)
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {limit}")

    return engine
