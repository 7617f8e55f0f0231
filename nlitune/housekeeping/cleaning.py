"""Finding the files in a home that no study needs, and removing them."""

import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from nlitune.data.frozen import idle_entries
from nlitune.home import Home
from nlitune.storage.cells import Cell, read_cells
from nlitune.storage.database import Database
from nlitune.storage.leases import live_workers
from nlitune.storage.owners import Holdings, Owner, read_owners
from nlitune.storage.studies import read_studies

STALE_SECONDS = 3600
"""A half-written file that has not grown for so long has lost its writer."""


@dataclass(frozen=True)
class Leftover:
    """Files or folders that go together, and why they may go or must stay."""

    title: str
    reason: str
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class Folder:
    """A study's checkpoints, and what the databases that share the home say of them."""

    path: Path
    signed: set[Owner]
    needed_by: set[Owner]
    unasked: set[Owner]  # those that have signed, and cannot be asked, or have been replaced

    def contents(self, home: Home) -> tuple[Path, ...]:
        """The signatures come last, so that a removal that is cut short can be finished."""
        return self.path, *(owner.signature(home, self.path.name) for owner in sorted(self.signed))


def survey_folders(home: Home, database: Database | None) -> dict[str, Folder]:
    """Each study's folder by its UUID. `database` is None where the user's no longer exists."""
    # A study is created, then signed for, then given files. Looking in the opposite order, we
    # never see a new study's files and miss the study.
    uuids = {path.name for path in home.checkpoints.glob("?" * 32) if path.is_dir()}
    owners = read_owners(home)
    known = {Owner(path.name) for path in home.root.glob("*.db")}.union(*owners.values())
    answers = {Owner.of(database.url, home): database.read(Holdings.read)} if database else {}
    for owner in known - answers.keys():
        if (answer := owner.ask(home)) is not None:
            answers[owner] = answer
    return {
        uuid: Folder(
            home.checkpoints / uuid,
            signed=owners[uuid],
            needed_by={owner for owner in answers if uuid in answers[owner].present},
            unasked=owners[uuid] - {o for o, has in answers.items() if has.knows(uuid)},
        )
        for uuid in sorted(filter(str.isalnum, uuids | owners.keys()))
    }


def find_leftovers(home: Home, database: Database | None) -> tuple[list[Leftover], list[Leftover]]:
    """What no study needs; and the folders of which no database that can be asked knows."""
    spare, unknown, ours_alone = [], [], {}
    ours = {Owner.of(database.url, home)} if database else set()
    for uuid, folder in survey_folders(home, database).items():
        title, contents = f"checkpoints/{uuid}", folder.contents(home)
        if folder.needed_by:
            if folder.needed_by == ours and not folder.unasked:
                ours_alone[uuid] = list(folder.path.glob("*"))
        elif folder.unasked:
            owners = names(folder.unasked)
            owner = f"an earlier {owners}" if folder.unasked == ours else owners
            unknown.append(Leftover(title, f"it belongs to {owner}", contents))
        elif folder.signed:
            spare.append(Leftover(title, "its study was deleted", contents))
        else:
            unknown.append(Leftover(title, "no database has signed for it", contents))
    if database:
        spare += database.read(_superseded, ours_alone)
    if idle := tuple(idle_entries(home.frozen)):
        spare.append(Leftover("outputs of frozen layers", "a trial computes them again", idle))
    listed = {path for leftover in spare + unknown for path in leftover.paths}
    if stale := [path for path in _stale_files(home) if listed.isdisjoint((path, path.parent))]:
        spare.append(Leftover("half-written files", "their writer was killed", tuple(stale)))
    return spare, unknown


def names(owners: Iterable[Owner]) -> str:
    return " and ".join(map(str, sorted(owners)))


def freed_bytes(paths: Iterable[Path]) -> int:
    """What removing them gives back. A reused checkpoint has a second name, which keeps it."""
    links: Counter[tuple[int, int]] = Counter()
    freed = 0
    for file in (file for path in paths for file in (path, *path.rglob("*")) if file.is_file()):
        with suppress(FileNotFoundError):
            status = file.lstat()
            links[status.st_dev, status.st_ino] += 1
            freed += status.st_size * (links[status.st_dev, status.st_ino] == status.st_nlink)
    return freed


def remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def _superseded(connection: Connection, files: dict[str, list[Path]]) -> list[Leftover]:
    """The other files of cells that have their last checkpoint, in studies that nobody runs."""
    running = {uuid for worker in live_workers(connection).values() for uuid in worker.studies}
    copies = defaultdict(list)
    for study in read_studies(connection):
        if study.uuid in files and study.uuid not in running:
            copies[study.uuid].append(study)
    found = []
    for uuid, (study, *others) in copies.items():
        cells = read_cells(connection, [study])[study.id]
        if not others and (paths := tuple(_beside_last(cells, files[uuid]))):
            found.append(Leftover(study.name, "earlier checkpoints of finished cells", paths))
    return found


def _beside_last(cells: Sequence[Cell], files: Sequence[Path]) -> Iterator[Path]:
    present = {file.name for file in files}
    last = {str(cell.index): cell.latest("checkpoint") for cell in cells if cell.has_score}
    for file in files:
        kept = last.get(file.name.partition(".")[0])
        if kept in present and file.name != kept and file.suffix in (".safetensors", ".partial"):
            yield file


def _stale_files(home: Home) -> Iterator[Path]:
    """Ours end in `.partial`, and those of safetensors begin with `.tmp`."""
    for folder in (home.checkpoints, home.cache):
        for path in sorted([*folder.rglob("*.partial"), *folder.rglob(".tmp*")]):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > STALE_SECONDS:
                    yield path
