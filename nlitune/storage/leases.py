"""Which workers are alive: each has a row with a lease, which a thread renews."""

import logging
import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields

import sqlalchemy as sql
from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.storage.database import Database, now
from nlitune.storage.schema import workers

logger = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 4


@dataclass(frozen=True)
class Lease:
    """A worker as the others see it."""

    device: str
    home: str
    studies: list[str]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)


def live_workers(connection: Connection) -> dict[str, Lease]:
    """The workers whose lease has not expired, by id."""
    columns = [workers.c[column.name] for column in fields(Lease)]
    query = sql.select(*columns).where(workers.c.expires > now(connection))
    return {row.id: Lease(*row) for row in connection.execute(query.order_by(workers.c.id))}


def renew(connection: Connection, presence: Lease, lease_seconds: float) -> None:
    """Start or extend a worker's lease.

    What made a lease lapse (an outage, a machine asleep) may have cut off others too. So those
    that were alive at this worker's last renewal get half a lease to show that they still are.
    """
    time = now(connection)
    mine = workers.c.id == presence.id
    row = asdict(presence) | {"expires": time + lease_seconds}
    expired = connection.scalar(sql.select(workers.c.expires).where(mine))
    if expired is None:
        connection.execute(workers.insert(), row)
        return
    if expired <= time:
        grace = time + lease_seconds / 2
        cut_off = workers.c.expires.between(expired - lease_seconds, grace)
        connection.execute(workers.update().where(cut_off).values(expires=grace))
    connection.execute(workers.update().where(mine), row)


def depart(connection: Connection, worker: str) -> None:
    """End a worker's lease at once, and tidy away the rows of workers that died long ago."""
    long_dead = workers.c.expires < now(connection) - 24 * 3600
    connection.execute(workers.delete().where((workers.c.id == worker) | long_dead))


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

    database.write(renew, presence, lease_seconds)
    thread = threading.Thread(target=keep_renewing, name="lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join(timeout=5)
        with suppress(NlituneError):  # then the lease simply runs out
            database.write(depart, presence.id)
