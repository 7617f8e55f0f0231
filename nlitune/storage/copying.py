"""A study's rows in Optuna's tables, read from one database and written to another.

`optuna.copy_study` commits trial by trial, writes to the source, and cannot add to a study.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from optuna.storages._rdb import models
from sqlalchemy import Connection, Table

from nlitune.storage import optuna_tables

_tables = models.BaseModel.metadata.tables
_trials = _tables["trials"]
_study_hidden = _tables["study_system_attributes"]
_TRIAL_PARTS = [
    table for table in _tables.values() if "trial_id" in table.c and table is not _trials
]

Row = dict[str, Any]


@dataclass(frozen=True)
class TrialRows:
    """All that Optuna stores of a trial, without the ids that belong to its database."""

    own: Row
    parts: dict[Table, list[Row]]


def read_trial_rows(connection: Connection, study_id: int) -> dict[int, TrialRows]:
    """A study's trials by their ids, oldest first."""
    of_study = _trials.c.study_id == study_id
    query = sql.select(_trials).where(of_study).order_by(_trials.c.number)
    columns = ("state", "datetime_start", "datetime_complete")
    trials = {
        row["trial_id"]: TrialRows({key: row[key] for key in columns}, defaultdict(list))
        for row in connection.execute(query).mappings()
    }
    for table in _TRIAL_PARTS:
        query = sql.select(table).join(_trials).where(of_study).order_by(*table.primary_key)
        for row in connection.execute(query).mappings():
            kept = {column.name: row[column] for column in table.c if not column.primary_key}
            trials[row["trial_id"]].parts[table].append(kept)
    return trials


def write_trial_rows(connection: Connection, trial_id: int, rows: TrialRows) -> None:
    """Make a trial a copy of another. It keeps only its number."""
    connection.execute(_trials.update().where(_trials.c.trial_id == trial_id).values(rows.own))
    for table in _TRIAL_PARTS:
        connection.execute(table.delete().where(table.c.trial_id == trial_id))
        if part := rows.parts.get(table):
            connection.execute(table.insert(), [row | {"trial_id": trial_id} for row in part])


def read_study_attributes(connection: Connection, study_id: int) -> dict[str, Any]:
    """Every user attribute of a study."""
    table = _tables["study_user_attributes"]
    keys = connection.scalars(sql.select(table.c.key).where(table.c.study_id == study_id)).all()
    return optuna_tables.read_studies(connection, keys, study_id)[0][2]


def read_notes(connection: Connection, study_id: int) -> dict[str, str]:
    """What optuna-dashboard has stored with a study: the notes on it and on its trials."""
    query = sql.select(_study_hidden.c.key, _study_hidden.c.value_json).where(
        _study_hidden.c.study_id == study_id, _study_hidden.c.key.startswith("dashboard:")
    )
    return {row.key: row.value_json for row in connection.execute(query)}


def write_notes(
    connection: Connection, study_id: int, notes: Mapping[str, str], new_ids: Mapping[int, int]
) -> None:
    """A note's key holds its trial's id, which `new_ids` translates."""
    for key, value in notes.items():
        moved = re.sub(r"(?<=^dashboard:)\d+", lambda old: str(new_ids.get(int(old[0]), 0)), key)
        row = {"study_id": study_id, "key": moved, "value_json": value}
        connection.execute(_study_hidden.insert(), row)
