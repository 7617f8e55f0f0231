"""Opening someone else's studies without changing a byte of them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.storage.connecting import open_unchanged
from nlitune.storage.database import Database
from nlitune.storage.url import label, storage_url


@dataclass(frozen=True)
class Source:
    database: Database
    home: Home  # where its checkpoints are looked for


@contextmanager
def open_source(where: str, their_home: Path | None, ours: URL) -> Iterator[Source]:
    """`where` is a home, a folder with a `.nlitune` in it, a SQLite file or a database's URL."""
    url = storage_url(where) if "://" in where else _file_url(Path(where).expanduser())
    path = Path(str(url.database)) if url.get_backend_name() == "sqlite" else None
    if path and not path.is_file():
        raise NlituneError(
            f"There is no {path}. Name a home folder, its studies.db, or a database's URL."
        )
    if label(url) == label(ours) or (path and path.resolve() == Path(str(ours.database)).resolve()):
        raise NlituneError(f"{label(url)} is the database that you are merging into.")
    if their_home and not their_home.expanduser().is_dir():
        raise NlituneError(f"--home {their_home} is not a folder.")
    home = Home.locate(their_home or (path and path.parent))
    with closing(open_unchanged(url)) as database:
        yield Source(database, home)


def _file_url(path: Path) -> URL:
    if path.is_dir():
        path = Home.locate(path / ".nlitune" if (path / ".nlitune").is_dir() else path).database
    return URL.create("sqlite", database=str(path.absolute()))
