"""Which databases keep checkpoints in a home folder.

Several databases may share one home, and a copied study shares its original's folder. So a
database signs for each study that it runs, in `owners/<study's UUID>.<its own hash>.json`.
Housekeeping asks every database that has signed before it removes a file.

Another database can take a signer's path. So the signer notes the study in a table too, and only
a database that has this note can say that the study was deleted.
"""

import json
import socket
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy import URL, Connection

from nlitune.errors import NlituneError
from nlitune.home import Home, atomic_write
from nlitune.specs.spec import digest
from nlitune.storage import optuna_tables, schema
from nlitune.storage.database import BRIEF_PATIENCE, Database
from nlitune.storage.studies import UUID


@dataclass(frozen=True)
class Holdings:
    """A database's studies, by UUID, even those whose format is newer than this nlitune."""

    present: set[str]
    signed: set[str]  # whether present or deleted

    @classmethod
    def read(cls, connection: Connection) -> "Holdings":
        studies = optuna_tables.read_studies(connection, [UUID])
        has_notes = sql.inspect(connection).has_table(schema.signed.name)
        return cls(
            {str(attributes[UUID]) for _, _, attributes in studies if attributes},
            set(connection.scalars(sql.select(schema.signed))) if has_notes else set(),
        )

    def knows(self, study_uuid: str) -> bool:
        return study_uuid in self.present or study_uuid in self.signed


@dataclass(frozen=True, order=True)
class Owner:
    """A database, by a name that means the same to everyone who sees the home."""

    name: str  # a SQLite file's path, from the home if it lies there; else a URL with no password
    is_file: bool = True
    host: str = ""  # where the name means something else on each machine

    @classmethod
    def of(cls, url: URL, home: Home) -> "Owner":
        if url.get_backend_name() != "sqlite":
            is_local = url.host in (None, "localhost", "127.0.0.1", "::1")
            query = {key: url.query[key] for key in ("host", "port", "service") if key in url.query}
            place = URL.create("postgresql", None, None, url.host, url.port, url.database, query)
            return cls(str(place), is_file=False, host=socket.gethostname() if is_local else "")
        path, root = Path(str(url.database)).resolve(), home.root.resolve()
        if path.is_relative_to(root):
            return cls(path.relative_to(root).as_posix())
        return cls(str(path), host=socket.gethostname())

    def __str__(self) -> str:
        return f"{self.name} on {self.host}" if self.host else self.name

    def ask(self, home: Home) -> Holdings | None:
        """What the database at its path holds, or None if that cannot be asked from here.

        A server is never asked: only the user can name one to connect to.
        """
        path = home.root / self.name
        if self.is_file and self.host in ("", socket.gethostname()) and path.is_file():
            url = URL.create("sqlite", database=str(path))
            with suppress(NlituneError), closing(Database(url, patience=BRIEF_PATIENCE)) as other:
                return other.read(Holdings.read)
        return None

    def signature(self, home: Home, study_uuid: str) -> Path:
        if not study_uuid.isalnum():  # others can write to the database
            raise NlituneError(
                f'The database gives a study the UUID "{study_uuid}", which is none.'
            )
        return home.root / "owners" / f"{study_uuid}.{digest(asdict(self))}.json"


def sign(home: Home, database: Database, study_uuid: str) -> None:
    """Say that this database needs the study's checkpoints."""
    owner = Owner.of(database.url, home)
    path = owner.signature(home, study_uuid)
    database.write(note_signed, study_uuid)
    try:
        if not path.exists():
            with atomic_write(path) as scratch:
                scratch.write_text(json.dumps(asdict(owner)))
    except OSError as error:
        raise NlituneError(f"Cannot write to {path.parent}: {error.strerror}.") from None


def note_signed(connection: Connection, study_uuid: str) -> None:
    schema.signed.create(connection, checkfirst=True)
    if not connection.scalar(sql.select(schema.signed).filter_by(uuid=study_uuid)):
        connection.execute(schema.signed.insert().values(uuid=study_uuid))


def read_owners(home: Home) -> dict[str, set[Owner]]:
    """The databases that have signed for each study, by its UUID."""
    owners = defaultdict(set)
    for path in (home.root / "owners").glob("*.json"):
        try:
            owner = Owner(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, TypeError):
            owner = Owner(f"the database in {path}, which is unreadable", is_file=False)
        owners[path.name.partition(".")[0]].add(owner)
    return owners
