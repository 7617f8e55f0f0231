"""Reading a database that must not, or cannot, be written to: through a temporary copy."""

import filecmp
import shutil
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sql
from optuna.storages._rdb import models
from sqlalchemy import URL, Connection

from nlitune.errors import NlituneError
from nlitune.storage import schema
from nlitune.storage.database import Database
from nlitune.storage.upgrading import upgrade

COPY_TRIES = 50


def private_copy(url: URL) -> Database:
    """The database as it is now, in today's format. It refuses writes, and goes when closed."""
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name) / "copy.db"
    if url.get_backend_name() == "sqlite":
        _copy_files(Path(str(url.database)).resolve(), path)
    copy = Database(URL.create("sqlite", database=str(path)), patience=30)
    copy.label = (original := Database(url, patience=30)).label
    if not original.is_sqlite:
        copy.optuna_storage()  # which makes Optuna's tables
        with closing(original):
            original.read(lambda source: copy.write(_copy_rows, source))
    schema.refuse_newer(copy.label, copy.read(schema.read_version))
    if copy.read(schema.has_optuna_tables):
        copy.write(schema.create_tables)
        copy.write(upgrade, is_private_copy=True)
    copy.stand_in_for(url, folder)
    return copy


def _copy_files(path: Path, target: Path) -> None:
    """The file and its log. SQLite would write beside the original even to read it."""

    def parts() -> dict[Path, Path]:
        pairs = ((Path(f"{path}{end}"), Path(f"{target}{end}")) for end in ("", "-wal", "-journal"))
        return {part: copy for part, copy in pairs if part.exists()}

    for _ in range(COPY_TRIES):
        with suppress(FileNotFoundError):
            copies = {part: shutil.copyfile(part, copy) for part, copy in parts().items()}
            is_same = all(filecmp.cmp(part, copy, shallow=False) for part, copy in copies.items())
            if is_same and copies == parts():  # so no worker wrote meanwhile
                return
        filecmp.clear_cache()
        for stale in target.parent.iterdir():
            stale.unlink()
        time.sleep(0.1)
    raise NlituneError(f"{path} changes too fast to be copied. Try when its workers are done.")


def _copy_rows(target: Connection, source: Connection) -> None:
    schema.metadata.create_all(target)
    inspector = sql.inspect(source)
    for table in (*models.BaseModel.metadata.sorted_tables, *schema.metadata.sorted_tables):
        if inspector.has_table(table.name):
            columns = [table.c[column["name"]] for column in inspector.get_columns(table.name)]
            target.execute(table.delete())
            for rows in source.execute(sql.select(*columns)).mappings().partitions(10_000):
                target.execute(table.insert(), list(map(dict, rows)))
