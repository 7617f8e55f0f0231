"""Cheap readings of Optuna's tables, for pages that ask again every few seconds."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import sqlalchemy as sql
from optuna.storages import RDBStorage
from optuna.storages._rdb import models
from sqlalchemy import Connection, orm

_Trial, _Report = models.TrialModel, models.TrialIntermediateValueModel


def read_marks(connection: Connection, study_ids: Collection[int]) -> dict[int, set[object]]:
    """For each study, a value that changes when a trial is added, claimed, trained on or ended."""
    attribute = models.TrialUserAttributeModel
    telling = attribute.key.in_(["worker", "steps", "failures", "withdrawn"])
    query = (
        sql.select(_Trial.study_id, _Trial.state, sql.func.count())
        .add_columns(sql.func.aggregate_strings(attribute.value_json, " "))
        .outerjoin(attribute, (attribute.trial_id == _Trial.trial_id) & telling)
        .where(_Trial.study_id.in_(study_ids))
        .group_by(_Trial.study_id, _Trial.state)
    )
    marks: dict[Any, set[object]] = defaultdict(set)
    for row in connection.execute(query):
        marks[row.study_id].add(tuple(row))
    return marks


def read_outlines(
    connection: Connection, study_id: int, longest: int
) -> dict[int, dict[int, float]]:
    """Enough of each trial's objective to draw it, by trial number and then by step.

    These are the first 64 steps, and 32 more for each doubling up to `longest`.
    """
    steps = {first << shift for first in range(1, 65) for shift in range(longest.bit_length())}
    query = (
        sql.select(_Trial.number, _Report.step, _Report.intermediate_value)
        .join_from(_Trial, _Report)
        .where(_Trial.study_id == study_id, _Report.step.in_([s for s in steps if s <= longest]))
    )
    outlines: dict[int, dict[int, float]] = defaultdict(dict)
    for number, step, value in connection.execute(query):
        if value is not None and math.isfinite(value):
            outlines[number][step] = value
    return outlines


def skip_packed_values(storage: RDBStorage, when: Callable[[], bool]) -> None:
    """Have Optuna load trials without our curves and predictions, which can take megabytes."""
    hidden = models.TrialSystemAttributeModel
    not_ours = orm.with_loader_criteria(hidden, ~hidden.key.startswith("nlitune:"))

    @sql.event.listens_for(storage.scoped_session, "do_orm_execute")
    def narrow(execution: orm.ORMExecuteState) -> None:
        if execution.is_select and when():
            execution.statement = execution.statement.options(not_ours)
