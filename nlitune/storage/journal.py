"""SQLite's journal: the write-ahead log where that is safe, and else the rollback journal."""

import logging
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from nlitune.errors import NlituneError
from nlitune.storage.database import Database, require_writable
from nlitune.storage.url import network_file_system

logger = logging.getLogger(__name__)

SOUND_WAL = (3, 51, 3)
"""Before this version, two connections that write at one instant can corrupt a file in WAL mode."""
SWITCH_SECONDS = 10


def wal_risk(path: Path) -> str | None:
    """What makes WAL mode unsafe for this file, if anything does."""
    if kind := network_file_system(path):
        return f"on a network file system ({kind})"
    if sqlite3.sqlite_version_info < SOUND_WAL:
        return f"under SQLite {sqlite3.sqlite_version}"
    return None


def leave_unsafe_wal(database: Database) -> None:
    """The mode is stored in the file, so an earlier release or another machine may have set it."""
    path = Path(str(database.url.database))
    mode = database.read(lambda link: link.exec_driver_sql("PRAGMA journal_mode").scalar())
    if mode != "wal" or not (risk := wal_risk(path)):
        return
    require_writable(path)
    database.close()  # the switch needs the file to itself, so each try has a new connection
    deadline = time.monotonic() + SWITCH_SECONDS
    while cause := _switch(path):
        if time.monotonic() > deadline:
            raise NlituneError(
                f"{path} is in WAL mode, which can corrupt it {risk}, and cannot leave that mode: "
                f"{cause}. Stop the workers, dashboards and other programs that have it open, and "
                "run this command again."
            )
        time.sleep(random.SystemRandom().uniform(0.05, 0.3))
    logger.info("%s now has a rollback journal, since WAL mode is not safe %s.", path, risk)


def _switch(path: Path) -> str | None:
    """Returns why it failed, if it did."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            (mode,) = connection.execute("PRAGMA journal_mode = DELETE").fetchone()
    except sqlite3.Error as error:
        return str(error)
    return None if mode == "delete" else f"SQLite kept the mode {mode}"
