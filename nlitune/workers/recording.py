"""Writing what a worker has trained, for the claims that are still its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection

from nlitune.curves import Curve
from nlitune.results.rows import TrialRow
from nlitune.storage import optuna_tables
from nlitune.storage.cells import CLAIM_ATTRIBUTES, Cell, read_cells
from nlitune.storage.curves import CurveUpdate, clear_curve, write_curves
from nlitune.storage.leases import Lease
from nlitune.storage.optuna_tables import Attributes
from nlitune.storage.packing import PREDICTIONS, pack_labels
from nlitune.storage.studies import lock_study
from nlitune.training.scoring import Result
from nlitune.workers.claims import Claim


@dataclass(frozen=True)
class Update:
    """A claim's news. One whose attributes hold a `stop_reason` ends the claim."""

    claim: Claim
    curve: Curve  # all of it
    attributes: Attributes
    predictions: dict[str, str] | None = None  # packed labels, by split
    sent: int = 0  # how many of its steps this worker has stored
    constraints: dict[str, float] = field(default_factory=dict)  # the sampler's, on a result


def record(connection: Connection, uuid: str, me: Lease, updates: Sequence[Update]) -> set[int]:
    """Apply the updates. Returns the cells whose claims are lost; nothing is written for those."""
    study = lock_study(connection, uuid)
    objective = study.spec.objective
    found = read_cells(connection, [study], (*CLAIM_ATTRIBUTES, "furthest"))[study.id]
    cells = {cell.index: cell for cell in found if cell.holder == me.id}
    ended = sum(cell.has_ended for cell in found)
    lost, shown, curves = set(), {}, {}
    hidden: dict[int, dict[str, Any]] = {}
    for update in updates:
        cell = cells.get(update.claim.cell)
        if cell is None or (trial := cell.attempts[-1]).number != update.claim.trial:
            lost.add(update.claim.cell)
            continue
        stored = cell.latest("steps", 0)
        if stored != update.sent:  # an earlier worker's, which may be past its last checkpoint
            clear_curve(connection, trial.id)
            stored = 0
        shown[trial.id] = _attributes(cell, update, me)
        reason = update.attributes.get("stop_reason")
        if reason == "interrupted":
            optuna_tables.set_state(connection, trial.id, "WAITING")
        elif reason:
            value = None if reason == "error" else update.attributes.get(objective.column)
            state = "FAIL" if value is None else "PRUNED" if reason == "pruned" else "COMPLETE"
            optuna_tables.end_trial(connection, trial.id, state, value)
            shown[trial.id]["ended_after"], ended = ended, ended + 1
        hidden[trial.id] = {PREDICTIONS: update.predictions} if update.predictions else {}
        if update.constraints:  # Optuna's `best_trial` reads these system attributes
            hidden[trial.id] |= {f"constraints:{k}": v for k, v in update.constraints.items()}
            shown[trial.id]["feasible"] = all(v <= 0 for v in update.constraints.values())
        curves[trial.id] = CurveUpdate(update.curve, stored, reason not in (None, "interrupted"))
    write_curves(connection, objective, curves)
    optuna_tables.set_attributes(connection, shown)
    optuna_tables.set_hidden(connection, hidden)
    return lost


def record_test(connection: Connection, row: TrialRow, result: Result) -> None:
    """Add its test results to a trial that ended without them."""
    assert row.attempt
    trial = row.attempt.id
    known = optuna_tables.read_hidden_of(connection, trial, keys=[PREDICTIONS]).get(PREDICTIONS, {})
    packed = {split: pack_labels(each) for split, each in result.predictions.items()}
    optuna_tables.set_attributes(connection, {trial: result.scores})
    optuna_tables.set_hidden(connection, {trial: {PREDICTIONS: known | packed}})


def _attributes(cell: Cell, update: Update, me: Lease) -> dict[str, Any]:
    steps = len(update.curve)
    found: dict[str, Any] = {"steps": steps, "epochs": update.curve["epoch"][-1] if steps else 0}
    if steps > cell.latest("furthest", 0):
        found["progressed"] = True
    if "checkpoint" in update.attributes:  # it is past whatever went wrong before
        found |= {"progressed": True, "failures": 0, "saved_on": {"host": me.host, "home": me.home}}
    if update.attributes.get("stop_reason") == "error":
        found |= cell.after_failure()
    found |= update.attributes
    # A curve holds floats, but Optuna's API and the JSON output give a whole epoch as an integer.
    whole = [key for key in ("epochs", "best_epoch") if found.get(key) and found[key] % 1 == 0]
    return found | {key: int(found[key]) for key in whole}
