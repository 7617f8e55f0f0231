"""Writing what a worker has trained, for the claims that are still its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from nlitune.storage import optuna_tables
from nlitune.storage.cells import read_cells
from nlitune.storage.optuna_tables import Attributes
from nlitune.storage.packing import CURVE, PREDICTIONS, pack_curve
from nlitune.storage.studies import lock_study
from nlitune.workers.claims import Claim


@dataclass(frozen=True)
class Update:
    """A claim's news. One whose attributes hold a `stop_reason` ends the trial."""

    claim: Claim
    curve: Sequence[tuple[float, float, float]]  # all of it, from epoch 1
    attributes: Attributes
    predictions: dict[str, str] | None = None  # packed labels, by split


@dataclass(frozen=True)
class Receipt:
    """What the database said to some updates."""

    lost: set[int]  # cells whose claim is no longer this worker's; nothing was written for them
    # For pruning: the cells that have their result, and each new (cell, epoch, dev loss).
    done: set[int]
    reports: list[tuple[int, int, float]]
    cursor: int


def record(
    connection: Connection, uuid: str, worker: str, updates: Sequence[Update], cursor: int | None
) -> Receipt:
    """Apply the updates, and read the study's dev losses past `cursor` unless that is None."""
    study = lock_study(connection, uuid)
    cells = read_cells(connection, [study])[study.id]
    lost, done = set(), {cell.index for cell in cells if cell.is_done}
    last_steps = optuna_tables.last_steps(connection, study.id)
    shown: dict[int, dict[str, Any]] = {}
    hidden: dict[int, dict[str, Any]] = {}
    losses: list[tuple[int, int, float]] = []
    for update in updates:
        cell = cells[update.claim.cell]
        trial = cell.open_attempt
        if not trial or (trial.number, cell.latest("worker")) != (update.claim.trial, worker):
            lost.add(cell.index)
            continue
        stored, curve = last_steps[trial.id], update.curve
        losses += [(trial.id, i + 1, curve[i][1]) for i in range(stored, len(curve))]
        shown[trial.id] = {**update.attributes, "epochs": len(curve)}
        if reason := update.attributes.get("stop_reason"):
            dev_loss = update.attributes.get("dev_loss")
            state = _final_state(reason, dev_loss)
            optuna_tables.end_trial(
                connection, trial.id, state, None if state == "FAIL" else dev_loss
            )
            # One attribute for the whole curve is far quicker to load than its stretches.
            optuna_tables.delete_hidden(connection, trial.id, CURVE)
            stored = 0
        if reason == "error":
            shown[trial.id]["failures"] = cell.latest("failures") + 1
        elif reason not in (None, "interrupted"):
            done.add(cell.index)
        elif "checkpoint" in update.attributes:  # it is past whatever went wrong before
            shown[trial.id]["failures"] = 0
        hidden[trial.id] = {PREDICTIONS: update.predictions} if update.predictions else {}
        if curve[stored:]:
            hidden[trial.id][f"{CURVE}{stored + 1}"] = pack_curve(curve[stored:])

    rows = [] if cursor is None else optuna_tables.read_reports(connection, study.id, cursor)
    optuna_tables.report(connection, losses)
    optuna_tables.set_attributes(connection, shown)
    optuna_tables.set_hidden(connection, hidden)
    cell_of = {attempt.id: cell.index for cell in cells for attempt in cell.attempts}
    return Receipt(
        lost,
        done,
        reports=[(cell_of[trial], step, loss) for _, trial, step, loss in rows if trial in cell_of],
        cursor=rows[-1][0] if rows else cursor or 0,
    )


def _final_state(stop_reason: str, dev_loss: float | None) -> str:
    if stop_reason in ("interrupted", "error") or dev_loss is None:
        return "FAIL"
    return "PRUNED" if stop_reason == "pruned" else "COMPLETE"
