"""Opening someone else's studies without changing a byte of them."""

import filecmp
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.storage.connecting import require_studies
from nlitune.storage.database import Database
from nlitune.storage.url import label, storage_url

SNAPSHOT_TRIES = 50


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
    with ExitStack() as stack:
        copy = path and _snapshot(path, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        opened = URL.create("sqlite", database=str(copy)) if copy else url
        database = stack.enter_context(closing(Database(opened, patience=30)))
        database.label = label(url)
        require_studies(database)
        yield Source(database, home)


def _file_url(path: Path) -> URL:
    if path.is_dir():
        path = Home.locate(path / ".nlitune" if (path / ".nlitune").is_dir() else path).database
    return URL.create("sqlite", database=str(path.absolute()))


def _snapshot(path: Path, folder: Path) -> Path:
    """A copy of the file and its log. SQLite would write beside the original even to read it."""
    path = path.resolve()

    def parts() -> list[Path]:
        named = (path.with_name(path.name + ending) for ending in ("", "-wal", "-journal"))
        return list(filter(Path.exists, named))

    for attempt in range(SNAPSHOT_TRIES):
        (target := folder / str(attempt)).mkdir()
        with suppress(FileNotFoundError):
            copies = {part: shutil.copyfile(part, target / part.name) for part in parts()}
            is_same = all(filecmp.cmp(part, copy, shallow=False) for part, copy in copies.items())
            if is_same and list(copies) == parts():  # so no worker wrote meanwhile
                return target / path.name
        shutil.rmtree(target)
        time.sleep(0.1)
    raise NlituneError(f"{path} changes too fast to be copied. Merge it when its workers are done.")
