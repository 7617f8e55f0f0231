"""The tables that nlitune adds beside Optuna's. `storage/README.md` describes them."""

import sqlalchemy as sql
from sqlalchemy import JSON, Column, Connection, Double, Integer, MetaData, String, Table, Text

from nlitune.errors import NlituneError
from nlitune.migrations.tables import VERSION

metadata = MetaData()

schema = Table("nlitune_schema", metadata, Column("version", Integer, nullable=False))

workers = Table(
    "nlitune_workers",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("host", String(255), nullable=False),
    Column("pid", Integer, nullable=False),
    Column("device", String(255), nullable=False),
    Column("home", String(32), nullable=False),  # equal where workers see the same checkpoints
    Column("studies", JSON, nullable=False),  # the UUIDs of the studies that it was asked to run
    Column("expires", Double, nullable=False),  # Unix time, on the database's clock
    Column("heard", Double),  # the time of its last renewal
    Column("machine", String(32)),  # equal where workers see the same process ids
    Column("ending", Text),  # "left", or why it ended otherwise; empty if it has not said
)

# Each study that the database has signed for, even if it has since been deleted.
signed = Table("nlitune_signed", metadata, Column("uuid", String(64), primary_key=True))


def read_version(connection: Connection) -> int | None:
    """None if the database lacks our tables."""
    if not sql.inspect(connection).has_table(schema.name):
        return None
    return connection.scalar(sql.select(schema.c.version))


def has_optuna_tables(connection: Connection) -> bool:
    return sql.inspect(connection).has_table("studies")


def create_tables(connection: Connection) -> int:
    """Make our tables unless they are there. Returns their version."""
    if (version := read_version(connection)) is not None:
        return version
    metadata.create_all(connection)
    connection.execute(schema.insert().values(version=VERSION))
    return VERSION


def refuse_newer(database: str, version: int | None) -> None:
    if (version or 0) > VERSION:
        raise NlituneError(
            f"{database} has schema version {version}, and this nlitune knows up to {VERSION}. "
            "Upgrade nlitune; nothing was changed."
        )
