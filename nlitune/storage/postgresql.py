"""Connections to PostgreSQL that notice a silent server, and that work through a pooler."""

import time
from collections.abc import Callable, Generator
from typing import Any

import sqlalchemy as sql
from sqlalchemy import URL, Connection
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from nlitune.errors import NlituneError

# libpq's settings, unless the URL has them. The probes find a machine that has vanished.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
# SQLSTATEs: a broken connection, a deadlock, too many clients, a busy lock, a restart.
_PASSING_STATES = ("08", "40", "53300", "55P03", "57")
# A refusal to connect has no SQLSTATE. These are the words of those that waiting does not mend.
_LASTING_REFUSALS = (
    "authentication failed", "no password supplied", "does not exist", "no such", "pg_hba.conf",
    "permission denied", "not permitted", "invalid", "certificate", "does not support SSL",
)  # fmt: skip


def engine_options(url: URL, longest_silence: Callable[[], float]) -> dict[str, Any]:
    """For `sqlalchemy.create_engine`. No answer is awaited beyond `longest_silence()` seconds."""
    settings: dict[str, Any] = {key: _DEFAULTS[key] for key in _DEFAULTS.keys() - url.query.keys()}
    options: dict[str, Any] = {"connect_args": settings}
    if url.drivername == "postgresql+psycopg":
        # PgBouncer may give each transaction another session, which lacks what was prepared.
        settings["prepare_threshold"] = None
        options["pool_events"] = [(lambda link, _: _limit_waits(link, longest_silence), "connect")]
    return options


def create_engine(url: URL, options: dict[str, Any], stall_seconds: float) -> sql.Engine:
    """An engine whose writes the server ends if they stall for `stall_seconds`."""
    try:
        engine = sql.create_engine(url, **options)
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


def may_pass(error: DBAPIError) -> bool:
    """Whether the same transaction may succeed later."""
    if error.connection_invalidated:
        return True
    if state := getattr(error.orig, "sqlstate", None):
        return bool(state.startswith(_PASSING_STATES))
    is_refusal = any(words in str(error.orig) for words in _LASTING_REFUSALS)
    return isinstance(error, OperationalError | InterfaceError) and not is_refusal


def forbids(error: DBAPIError) -> bool:
    """Whether the role lacks a right, or the server is one that is only read."""
    return getattr(error.orig, "sqlstate", None) in ("42501", "25006")


def _limit_waits(connection: Any, longest_silence: Callable[[], float]) -> None:
    """Make a psycopg connection hang up on a server that does not answer.

    No setting does this. A frozen server cannot enforce `statement_timeout`, and its kernel
    still answers every probe. psycopg runs each exchange as a generator, to which `wait` sends
    the socket's readiness ten times a second, so the clock goes between the two.
    """
    import psycopg

    def timed(exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        heard = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif (silence := time.monotonic() - heard) > longest_silence():
                    connection.pgconn.finish()
                    raise psycopg.OperationalError(f"no answer in {silence:.0f} s")
                awaited = exchange.send(ready)
        except StopIteration as ended:
            return ended.value

    wait = connection.wait
    connection.wait = lambda exchange, *args, **kwargs: wait(timed(exchange), *args, **kwargs)
