"""Optuna's tables, read and written in bulk inside a transaction of ours.

Optuna's storage API commits each value on its own. A claim needs its check and its write in one
transaction, and a cohort needs hundreds of values in one statement. This module leans on
Optuna's internals, so `tests/storage/test_optuna_tables.py` tests each assumption through Optuna's
public API.
"""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql
from optuna.distributions import BaseDistribution, distribution_to_json, json_to_distribution
from optuna.samplers import GridSampler
from optuna.storages._rdb import models
from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite

from nlitune.metrics import Metric
from nlitune.specs.spec import Parameters, Value

_tables = models.BaseModel.metadata.tables
_studies = _tables["studies"]
_study_attributes = _tables["study_user_attributes"]
_trials = _tables["trials"]
_parameters = _tables["trial_params"]
_values = _tables["trial_values"]
_reports = _tables["trial_intermediate_values"]
_attributes = _tables["trial_user_attributes"]
_hidden = _tables["trial_system_attributes"]

Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    """A trial's row with some or all of its user attributes."""

    id: int
    study_id: int
    number: int
    state: str
    attributes: dict[str, Any] = field(default_factory=dict)


def grid_cells(grid: Mapping[str, Sequence[Value]]) -> list[tuple[Parameters, Attributes]]:
    """`GridSampler`'s points by its own ids, with the system attributes by which it knows them."""
    sampler = GridSampler(grid)
    return [
        (
            dict(zip(sampler._param_names, point, strict=True)),
            {"search_space": sampler._search_space, "grid_id": index},
        )
        for index, point in enumerate(sampler._all_grids)
    ]


def create_study(connection: Connection, name: str, metric: Metric, attributes: Attributes) -> None:
    """Add a study whose objective is `metric`."""
    study_id = _insert_one(connection, _studies, {"study_name": name})
    directions, hidden = _tables["study_directions"], _tables["study_system_attributes"]
    _clear_leftovers(connection, "study_id", study_id, _trials, _study_attributes, hidden)
    direction = metric.direction.upper()
    connection.execute(
        directions.insert().values(study_id=study_id, direction=direction, objective=0)
    )
    _upsert(connection, hidden, "study_id", {study_id: {"study:metric_names": [metric.column]}})
    set_study_attributes(connection, study_id, attributes)


def set_study_attributes(connection: Connection, study_id: int, attributes: Attributes) -> None:
    _upsert(connection, _study_attributes, "study_id", {study_id: attributes})


def read_studies(
    connection: Connection, keys: Collection[str], study_id: int | None = None
) -> list[tuple[int, str, dict[str, Any]]]:
    """The id, the name and the given user attributes of every study, or of one, oldest first."""
    studies = sql.select(_studies.c.study_id, _studies.c.study_name).order_by(_studies.c.study_id)
    table = _study_attributes
    attributes = sql.select(table.c.study_id, table.c.key, table.c.value_json)
    if study_id is not None:
        studies = studies.where(_studies.c.study_id == study_id)
        attributes = attributes.where(table.c.study_id == study_id)
    found: dict[int, tuple[int, str, dict[str, Any]]] = {
        row.study_id: (row.study_id, row.study_name, {}) for row in connection.execute(studies)
    }
    for owner, key, value in connection.execute(attributes.where(table.c.key.in_(keys))):
        if owner in found:
            found[owner][2][key] = json.loads(value)
    return list(found.values())


def find_study(connection: Connection, key: str, value: str, *, lock: bool) -> int | None:
    """The id of the oldest study with this user attribute. A lock lasts for the transaction."""
    query = (
        sql.select(_studies.c.study_id)
        .join(_study_attributes)
        .where(_study_attributes.c.key == key, _study_attributes.c.value_json == json.dumps(value))
        .order_by(_studies.c.study_id)
        .limit(1)
    )
    return connection.scalar(query.with_for_update(of=_studies) if lock else query)


def delete_study(connection: Connection, study_id: int) -> None:
    """Remove a study and its trials, under the lock of `find_study`. KeyError if there is none."""
    study = sql.select(_studies.c.study_id).where(_studies.c.study_id == study_id)
    if connection.scalar(study.with_for_update()) is None:
        raise KeyError(study_id)
    trials = sql.select(_trials.c.trial_id).where(_trials.c.study_id == study_id)
    for table in reversed(models.BaseModel.metadata.sorted_tables):  # children first
        if "study_id" in table.c:
            connection.execute(table.delete().where(table.c.study_id == study_id))
        elif "trial_id" in table.c:
            connection.execute(table.delete().where(table.c.trial_id.in_(trials)))


def create_trial(connection: Connection, study_id: int, state: str = "RUNNING") -> Trial:
    """Add a RUNNING or WAITING trial to a study that this transaction has locked."""
    number = connection.scalar(sql.select(sql.func.count()).where(_trials.c.study_id == study_id))
    started = _utc() if state == "RUNNING" else None
    row = {"study_id": study_id, "number": number, "state": state, "datetime_start": started}
    trial_id = _insert_one(connection, _trials, row)
    children = (_parameters, _values, _reports, _attributes, _hidden)
    _clear_leftovers(connection, "trial_id", trial_id, *children)
    return Trial(trial_id, study_id, number or 0, state)


def set_parameters(
    connection: Connection,
    trial_id: int,
    parameters: Parameters,
    distributions: Mapping[str, BaseDistribution],
) -> None:
    rows = [
        {
            "trial_id": trial_id,
            "param_name": name,
            "param_value": distributions[name].to_internal_repr(value),
            "distribution_json": distribution_to_json(distributions[name]),
        }
        for name, value in parameters.items()
    ]
    _insert(connection, _parameters, rows)


def set_state(connection: Connection, trial_id: int, state: str) -> None:
    """Make a trial RUNNING or WAITING. It keeps the time of its first start."""
    started = sql.func.coalesce(_trials.c.datetime_start, _utc())
    trial = _trials.update().where(_trials.c.trial_id == trial_id)
    connection.execute(trial.values(state=state, datetime_start=started, datetime_complete=None))


def end_trial(connection: Connection, trial_id: int, state: str, value: float | None) -> None:
    """Make a trial COMPLETE, PRUNED or FAIL."""
    started = sql.func.coalesce(_trials.c.datetime_start, _utc())
    trial = _trials.update().where(_trials.c.trial_id == trial_id)
    connection.execute(trial.values(state=state, datetime_start=started, datetime_complete=_utc()))
    if value is not None:
        row = {"trial_id": trial_id, "objective": 0, "value": value, "value_type": "FINITE"}
        _insert(connection, _values, [row])


def report(connection: Connection, values: Iterable[tuple[int, int, float]]) -> None:
    """Add intermediate values, given as (trial id, step, value)."""
    rows = [
        {
            "trial_id": trial_id,
            "step": step,
            "intermediate_value": float(value) if math.isfinite(value) else None,
            "intermediate_value_type": "FINITE" if math.isfinite(value) else "NAN",
        }
        for trial_id, step, value in values
    ]
    if rows and connection.dialect.name == "postgresql":
        # There may be thousands, and its driver would send a statement for each row.
        columns = [_reports.c[name] for name in rows[0]]
        arrays = (sql.cast([row[c.name] for row in rows], sql.ARRAY(c.type)) for c in columns)
        unnested = sql.select(*map(sql.func.unnest, arrays))
        connection.execute(_reports.insert().from_select(columns, unnested))
    else:
        _insert(connection, _reports, rows)


def clear_reports(connection: Connection, trial_id: int) -> None:
    connection.execute(_reports.delete().where(_reports.c.trial_id == trial_id))


def set_attributes(connection: Connection, by_trial: Mapping[int, Attributes]) -> None:
    """Set user attributes, which optuna-dashboard shows. None removes one."""
    kept: dict[int, dict[str, Any]] = {}
    for trial_id, given in by_trial.items():
        kept[trial_id] = {key: value for key, value in given.items() if value is not None}
        if gone := given.keys() - kept[trial_id].keys():
            named = (_attributes.c.trial_id == trial_id, _attributes.c.key.in_(gone))
            connection.execute(_attributes.delete().where(*named))
    _upsert(connection, _attributes, "trial_id", kept)


def set_hidden(connection: Connection, by_trial: Mapping[int, Attributes]) -> None:
    """Set system attributes, which it does not."""
    _upsert(connection, _hidden, "trial_id", by_trial)


def delete_hidden(connection: Connection, trial_id: int, prefix: str) -> None:
    starts = _hidden.c.key.startswith(prefix, autoescape=True)
    connection.execute(_hidden.delete().where(_hidden.c.trial_id == trial_id, starts))


def read_trials(
    connection: Connection, study_ids: Collection[int], keys: Collection[str] | None = None
) -> list[Trial]:
    """The studies' trials, oldest first, with the given user attributes or else all of them."""
    columns = (_trials.c.trial_id, _trials.c.study_id, _trials.c.number, _trials.c.state)
    rows = (
        sql.select(*columns).where(_among(_trials.c.study_id, study_ids)).order_by(_trials.c.number)
    )
    trials = {
        row.trial_id: Trial(row.trial_id, row.study_id, row.number, row.state.name)
        for row in connection.execute(rows)
    }
    wanted = sql.true() if keys is None else _attributes.c.key.in_(keys)
    for trial_id, key, value in _read_attributes(connection, _attributes, study_ids, wanted):
        if trial_id in trials:
            trials[trial_id].attributes[key] = value
    return list(trials.values())


def studies_with(connection: Connection, key: str, values: Collection[str]) -> set[int]:
    """The ids of the studies in which a trial's user attribute has one of some texts."""
    wanted = _among(_attributes.c.value_json, list(map(json.dumps, values)))
    query = sql.select(_trials.c.study_id).distinct().join(_attributes)
    return set(connection.scalars(query.where(_attributes.c.key == key, wanted)))


def running_values(connection: Connection, key: str, study_key: str) -> set[str]:
    """The texts that a user attribute has among RUNNING trials of studies with `study_key`."""
    ours = sql.select(_study_attributes.c.study_id).where(_study_attributes.c.key == study_key)
    running = (_trials.c.state == "RUNNING", _trials.c.study_id.in_(ours))
    query = sql.select(_attributes.c.value_json).distinct().join(_trials)
    found = map(json.loads, connection.scalars(query.where(*running, _attributes.c.key == key)))
    return {value for value in found if isinstance(value, str)}


def read_hidden_of(
    connection: Connection, trial_id: int, prefix: str = "", keys: Collection[str] | None = None
) -> dict[str, Any]:
    """One trial's system attributes that start with `prefix`, or else these `keys`."""
    column = _hidden.c.key
    wanted = column.startswith(prefix, autoescape=True) if keys is None else column.in_(keys)
    query = sql.select(column, _hidden.c.value_json).where(_hidden.c.trial_id == trial_id, wanted)
    return {key: json.loads(value) for key, value in connection.execute(query)}


def read_hidden(
    connection: Connection, study_ids: Collection[int], prefix: str
) -> Iterator[tuple[int, str, Any]]:
    """The system attributes that start with `prefix`, as (trial id, key, value)."""
    starts = _hidden.c.key.startswith(prefix, autoescape=True)
    return _read_attributes(connection, _hidden, study_ids, starts)


def read_parameters(connection: Connection, study_ids: Collection[int]) -> dict[int, Parameters]:
    """The parameters of the studies' trials, by trial id; none for a space that is empty."""
    table = _parameters
    query = (
        sql.select(
            table.c.trial_id, table.c.param_name, table.c.param_value, table.c.distribution_json
        )
        .join(_trials)
        .where(_among(_trials.c.study_id, study_ids))
        .order_by(table.c.param_id)
    )
    decode = functools.cache(json_to_distribution)
    points: dict[int, Parameters] = defaultdict(dict)
    for trial_id, name, value, distribution in connection.execute(query):
        points[trial_id][name] = decode(distribution).to_external_repr(value)
    return points


def _read_attributes(
    connection: Connection,
    table: Table,
    study_ids: Collection[int],
    wanted: sql.ColumnElement[bool],
) -> Iterator[tuple[int, str, Any]]:
    query = sql.select(table.c.trial_id, table.c.key, table.c.value_json).join(_trials)
    rows = connection.execute(query.where(_among(_trials.c.study_id, study_ids), wanted)).all()
    values = json.loads(f"[{','.join(row[2] for row in rows)}]")  # twice as fast as row by row
    return ((row[0], row[1], value) for row, value in zip(rows, values, strict=True))


def _insert_one(connection: Connection, table: Table, row: dict[str, Any]) -> int:
    """Returns the row's id, and not by RETURNING, which SQLite lacks before 3.35."""
    key: Any = connection.execute(table.insert(), row).inserted_primary_key
    return int(key[0])


def _among(column: sql.Column[Any], ids: Collection[Any]) -> sql.ColumnElement[bool]:
    """The ids go into the statement's text: SQLite before 3.32 binds at most 999 values."""
    return column.in_(sql.bindparam(None, list(ids), expanding=True, literal_execute=True))


def _insert(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def _upsert(
    connection: Connection, table: Table, owner: str, by_owner: Mapping[int, Attributes]
) -> None:
    rows = [
        {owner: owner_id, "key": key, "value_json": json.dumps(value)}
        for owner_id, attributes in by_owner.items()
        for key, value in attributes.items()
    ]
    if rows:
        connection.execute(_upsert_statement(connection.dialect.name, table, owner), rows)


@functools.cache
def _upsert_statement(dialect: str, table: Table, owner: str) -> sql.Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    return insert.on_conflict_do_update(
        index_elements=[owner, "key"], set_={"value_json": insert.excluded.value_json}
    )


def _clear_leftovers(connection: Connection, owner: str, owner_id: int, *tables: Table) -> None:
    """SQLite reuses ids and checks no foreign keys, so a deletion that races with a worker's
    write leaves rows that the next study or trial would inherit."""
    if connection.dialect.name == "sqlite":
        for table in tables:
            connection.execute(table.delete().where(table.c[owner] == owner_id))


def _utc() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
