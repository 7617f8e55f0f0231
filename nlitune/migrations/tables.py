"""nlitune's own two tables, from each version to the next."""

import sqlalchemy as sql
from sqlalchemy import Connection


def _to_version_2(connection: Connection) -> None:
    """A worker says when it was last heard from, where it runs, and how it ended."""
    known = {column["name"] for column in sql.inspect(connection).get_columns("nlitune_workers")}
    added = {"heard": "DOUBLE PRECISION", "machine": "VARCHAR(32)", "ending": "TEXT"}
    for name in (name for name in added if name not in known):
        connection.exec_driver_sql(f"ALTER TABLE nlitune_workers ADD {name} {added[name]}")


STEPS = {2: _to_version_2}
VERSION = max(STEPS)


def upgrade_tables(connection: Connection, version: int) -> None:
    for step in (step for number, step in STEPS.items() if number > version):
        step(connection)
    connection.exec_driver_sql(f"UPDATE nlitune_schema SET version = {VERSION}")
