"""Which workers are alive: each has a row with a lease, which a thread renews."""

import functools
import logging
import os
import socket
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Literal

import psutil
import sqlalchemy as sql
from sqlalchemy import Connection, RowMapping

from nlitune.errors import NlituneError
from nlitune.storage.database import Database, now
from nlitune.storage.schema import workers
from nlitune.storage.url import network_file_system

logger = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 4
KEPT_SECONDS = 24 * 3600

# How a worker ends, unless by an error.
LEFT = "left"  # it had finished, or was asked to stop
KILLED = "It was killed, perhaps for want of memory."


@dataclass(frozen=True)
class Lease:
    """A worker as the others see it."""

    device: str
    home: str
    studies: list[str]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)


@dataclass(frozen=True)
class Worker:
    """What is known of a worker that is alive, or was within the last day."""

    lease: Lease
    state: Literal["live", "silent", "left", "died"]  # a silent one still holds its lease
    quiet_seconds: float | None  # since it was last heard from
    lease_left: float
    cause: str = ""  # of its death

    @property
    def is_live(self) -> bool:
        return self.state in ("live", "silent")


def live_workers(connection: Connection) -> dict[str, Lease]:
    """The workers whose lease has not expired, by id, less any of this machine that is gone."""
    time = now(connection)
    rows = _rows(connection, workers.c.expires > time)
    return {row["id"]: _lease(row) for row in rows if not _is_gone(row)}


def read_workers(connection: Connection) -> list[Worker]:
    """Every worker on record. The one that was heard from last comes first."""
    time = now(connection)
    rows = sorted(_rows(connection), key=lambda row: -(row["heard"] or row["expires"]))
    return [_worker(row, time) for row in rows]


def renew(connection: Connection, presence: Lease, lease_seconds: float) -> None:
    """Start or extend a worker's lease.

    What made a lease lapse (an outage, a machine asleep) may have cut off others too. So those
    that were alive at this worker's last renewal get half a lease to show that they still are.
    """
    time = now(connection)
    mine = workers.c.id == presence.id
    row = asdict(presence) | {"expires": time + lease_seconds, "heard": time}
    row |= {"machine": _machine(), "ending": None}
    expired = connection.scalar(sql.select(workers.c.expires).where(mine))
    if expired is None:
        connection.execute(workers.insert(), row)
        return
    if 0 < expired <= time:
        grace = time + lease_seconds / 2
        cut_off = workers.c.expires.between(expired - lease_seconds, grace)
        connection.execute(workers.update().where(cut_off).values(expires=grace))
    connection.execute(workers.update().where(mine), row)


def depart(connection: Connection, worker: str, ending: str = KILLED) -> None:
    """End a worker's lease at once, and tidy away the rows of workers that ended long ago.

    The first `ending` that is given stays, so a worker's own outranks its parent's.
    """
    time = now(connection)
    ended = workers.update().where(workers.c.id == worker, workers.c.ending.is_(None))
    connection.execute(ended.values(expires=0, heard=time, ending=ending))
    last_sign = sql.func.coalesce(workers.c.heard, workers.c.expires)
    connection.execute(
        workers.delete().where(last_sign < time - KEPT_SECONDS, workers.c.expires < time)
    )


@contextmanager
def present(database: Database, presence: Lease, lease_seconds: float) -> Iterator[None]:
    """Hold a lease for the length of the block."""
    leaving = threading.Event()

    def keep_renewing() -> None:
        while not leaving.wait(lease_seconds / RENEWALS_PER_LEASE):
            try:
                database.write(renew, presence, lease_seconds)
            except NlituneError as error:
                logger.warning("The lease could not be renewed. %s", error)

    path = Path(str(database.url.database))
    network = network_file_system(path) if database.is_sqlite else None
    database.write(_arrive, presence, lease_seconds, network)
    thread = threading.Thread(target=keep_renewing, name="lease", daemon=True)
    thread.start()
    ending = LEFT
    try:
        yield
    except Exception as error:
        # Another library's message may hold the database's URL, and so its password.
        ending = str(error) if isinstance(error, NlituneError) else f"{type(error).__name__}."
        raise
    finally:
        leaving.set()
        thread.join(timeout=5)
        with suppress(NlituneError):  # then the lease simply runs out
            database.write(depart, presence.id, ending)


def _arrive(
    connection: Connection, presence: Lease, lease_seconds: float, network: str | None
) -> None:
    """`network` is the kind of network file system that holds a SQLite file."""
    for other in live_workers(connection).values() if network else ():
        if other.host != presence.host:
            raise NlituneError(
                f"A worker on {other.host} is writing to this SQLite file, and on a network file "
                f"system ({network}) its locks may not hold between machines. Run all workers on "
                "one machine, or share a PostgreSQL database."
            )
    renew(connection, presence, lease_seconds)


def _rows(connection: Connection, *wanted: sql.ColumnElement[bool]) -> Sequence[RowMapping]:
    query = sql.select(workers).where(*wanted).order_by(workers.c.id)
    return connection.execute(query).mappings().all()


def _lease(row: RowMapping) -> Lease:
    return Lease(**{column.name: row[column.name] for column in fields(Lease)})


def _worker(row: RowMapping, time: float) -> Worker:
    quiet = max(0.0, time - row["heard"]) if row["heard"] else None
    left, ending = row["expires"] - time, row["ending"]
    if ending == LEFT:
        return Worker(_lease(row), "left", quiet, 0)
    if ending or _is_gone(row):
        return Worker(_lease(row), "died", quiet, 0, ending or KILLED)
    if left <= 0:
        return Worker(_lease(row), "died", quiet, 0, "Its lease ran out.")
    # Half its lease has gone by, so it has missed a renewal.
    return Worker(_lease(row), "silent" if (quiet or 0) > left else "live", quiet, left)


def _is_gone(row: RowMapping) -> bool:
    """Whether the worker ran on this machine, and its process has ended."""
    if row["machine"] != _machine():
        return False
    try:
        return bool(psutil.Process(row["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:  # /proc may hide other users' processes
        return not psutil.pid_exists(row["pid"])


@functools.cache
def _machine() -> str:
    """A name is not enough: machines and containers can share one, but not their process ids."""
    boot, container = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    try:
        marks = f"{boot.read_text()} {container.stat().st_ino}"
    except OSError:  # not Linux
        marks = f"{uuid.getnode()} {psutil.boot_time()}"
    return uuid.uuid5(uuid.NAMESPACE_OID, f"{socket.gethostname()} {marks}").hex
