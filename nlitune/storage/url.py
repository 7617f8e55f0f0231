"""Which database the user means, and how to name it without its password."""

import os
import shlex
from pathlib import Path

import psutil
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from nlitune.errors import NlituneError
from nlitune.home import Home

NETWORK_FILE_SYSTEMS = (
    "9p", "afs", "beegfs", "ceph", "cifs", "fuse.glusterfs", "fuse.sshfs", "gpfs", "lustre",
    "nfs", "panfs", "smb",
)  # fmt: skip
FROM_VARIABLE = '"${NLITUNE_STORAGE:?}"'
"""A shell stops at this if the variable is not set, where nlitune would take the default file."""
_EXAMPLES = "It looks like sqlite:///studies.db or postgresql://user:password@host/database."


def storage_url(storage: str | None) -> URL:
    """`storage`, else $NLITUNE_STORAGE, else the SQLite file in the home folder."""
    text = storage or os.environ.get("NLITUNE_STORAGE")
    if not text:
        return URL.create("sqlite", database=str(Home.locate().database))
    # These messages leave the text out: in a malformed URL the password could be anywhere.
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise NlituneError(f"The storage is not a database URL. {_EXAMPLES}") from None
    if "@" in f"{url.host}" or (url.password and "@" in f"{url.database}"):
        raise NlituneError("The storage URL holds a second @. In a password, write it as %40.")
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "postgresql":
        return url
    if url.get_backend_name() != "sqlite":
        raise NlituneError(
            f"nlitune stores studies in SQLite or PostgreSQL, not {url.drivername}. {_EXAMPLES}"
        )
    if url.host or url.username or url.port:
        raise NlituneError(f"A SQLite URL has three slashes before the file's path. {_EXAMPLES}")
    if url.database in (None, "", ":memory:"):
        raise NlituneError(f"An in-memory database would lose every result. {_EXAMPLES}")
    return url.set(database=str(Path(str(url.database)).expanduser().absolute()))


def sqlite_url(path: Path | str) -> str:
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def label(url: URL) -> str:
    """The URL as it may be shown."""
    if url.get_backend_name() == "sqlite":
        return sqlite_url(str(url.database))
    secrets = [key for key in url.query if "password" in key]
    return url.difference_update_query(secrets).render_as_string(hide_password=True)


def in_command(url: URL) -> str:
    """The URL as a word of a command to paste. One with a password is left to the variable."""
    has_password = url.password or any("password" in key for key in url.query)
    return FROM_VARIABLE if has_password else shlex.quote(label(url))


def network_file_system(path: Path) -> str | None:
    """The kind of network file system that holds `path`, if one does."""
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    if not mounts:
        return None
    # The deepest mount wins, and of two on one point the later.
    kind = str(max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype)
    return kind if kind.startswith(NETWORK_FILE_SYSTEMS) else None
