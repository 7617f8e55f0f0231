"""What a user does to single cells: enqueue a point, withdraw it, or fail a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.specs.spec import Parameters
from nlitune.storage import optuna_tables
from nlitune.storage.cells import MAX_FAILURES, Cell, read_cells
from nlitune.storage.leases import live_workers
from nlitune.storage.studies import Study, lock_study

FIXED = "fixed_params"  # the system attribute in which Optuna keeps an enqueued point
WITHDRAWN = "It was withdrawn in the dashboard."
FAILED = "It was failed by hand, in the dashboard."


@dataclass(frozen=True)
class Enqueued:
    """An enqueued point that has no result."""

    trial: int  # the number of its first one
    point: dict[str, Any]  # as it was given, and so unchecked
    cell: Cell | None  # None if a worker found that it cannot run
    state: str
    error: str


def read_enqueued(connection: Connection, study: Study) -> list[Enqueued]:
    points = {
        id_: point for id_, _, point in optuna_tables.read_hidden(connection, [study.id], FIXED)
    }
    if not points:
        return []
    cells = {
        trial.id: cell
        for cell in read_cells(connection, [study])[study.id]
        for trial in (*cell.attempts, cell.enqueued)
        if trial
    }
    live, found = live_workers(connection), []
    for trial in optuna_tables.read_trials(connection, [study.id], ["error"]):
        if (point := points.get(trial.id)) is None:
            continue
        cell, error = cells.get(trial.id), trial.attributes.get("error", "")
        if cell and not cell.is_done:
            error = cell.latest("error", "")
            found.append(Enqueued(trial.number, point, cell, cell.state(live), error))
        elif not cell and error not in ("", WITHDRAWN):
            found.append(Enqueued(trial.number, point, None, "refused", error))
    return found


def enqueue(
    connection: Connection, uuid: str, point: Parameters, grid: Sequence[Parameters]
) -> None:
    """Optuna's `enqueue_trial`, but for a point that the study has already or will come to."""
    study = lock_study(connection, uuid)
    tried = optuna_tables.read_parameters(connection, [study.id])
    for cell in read_cells(connection, [study])[study.id]:
        if cell.attempts and tried[cell.attempts[-1].id] == point:
            raise NlituneError(f"trial {cell.attempts[-1].number} has this point already.")
        if cell.index < len(grid) and grid[cell.index] == point:
            raise NlituneError("it is a cell of the grid, and waits for its turn.")
    if any(each.cell and each.point == point for each in read_enqueued(connection, study)):
        raise NlituneError("it is waiting already.")
    trial = optuna_tables.create_trial(connection, study.id, "WAITING")
    optuna_tables.set_hidden(connection, {trial.id: {FIXED: point}})


def withdraw(connection: Connection, uuid: str, number: int) -> None:
    """Leave the study as if the point had never been enqueued. Its trials stay, as failed ones."""
    enqueued = read_enqueued(connection, lock_study(connection, uuid))
    if not (cell := next((each.cell for each in enqueued if each.trial == number), None)):
        raise NlituneError(f"trial {number} is no enqueued point, or has ended.")
    if trial := cell.enqueued or cell.open_attempt:
        optuna_tables.end_trial(connection, trial.id, "FAIL", None)
    trials = [cell.enqueued] if cell.enqueued else cell.attempts
    ending = {"withdrawn": True, "error": WITHDRAWN}
    optuna_tables.set_attributes(connection, {trial.id: ending for trial in trials})


def fail(connection: Connection, uuid: str, trial_id: int) -> None:
    """End a cell with no tries left. Optuna's FAIL alone would have a worker start it again."""
    study = lock_study(connection, uuid)
    unfinished = (cell.open_attempt for cell in read_cells(connection, [study])[study.id])
    if all(trial.id != trial_id for trial in unfinished if trial):
        raise NlituneError("The trial is not being trained.")
    optuna_tables.end_trial(connection, trial_id, "FAIL", None)
    ending = {"stop_reason": "error", "error": FAILED, "failures": MAX_FAILURES}
    optuna_tables.set_attributes(connection, {trial_id: ending})
