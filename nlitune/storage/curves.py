"""Curves in a trial's system attributes, a block of steps in each.

A visit rewrites only the last block, so its cost does not grow with the curve. Optuna's
intermediate values, which its dashboard draws, hold a thinned copy of the objective.
"""

import base64
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from nlitune.curves import Curve
from nlitune.metrics import Metric
from nlitune.storage import optuna_tables

CURVE = "nlitune:curve:"  # then the block's first step
BLOCK = 256

Block = Mapping[str, str]
"""Each column, as base64 of little-endian doubles."""


@dataclass(frozen=True)
class CurveUpdate:
    """A trial's whole curve, and how many of its steps the database has."""

    curve: Curve
    stored: int
    is_final: bool


def write_curves(
    connection: Connection, objective: Metric, by_trial: Mapping[int, CurveUpdate]
) -> None:
    blocks, values = {}, []
    for trial_id, update in by_trial.items():
        curve, stored = update.curve, update.stored
        starts = range(stored - stored % BLOCK, len(curve), BLOCK) if len(curve) > stored else ()
        blocks[trial_id] = {
            f"{CURVE}{at + 1}": _pack(curve.between(at, at + BLOCK)) for at in starts
        }
        steps = [step for step in range(stored + 1, len(curve) + 1) if is_drawn(step)]
        if update.is_final and len(curve) and not is_drawn(len(curve)):
            steps.append(len(curve))
        values += [(trial_id, step, curve[objective.column][step - 1]) for step in steps]
    optuna_tables.set_hidden(connection, blocks)
    optuna_tables.report(connection, values)


def clear_curve(connection: Connection, trial_id: int) -> None:
    optuna_tables.delete_hidden(connection, trial_id, CURVE)
    optuna_tables.clear_reports(connection, trial_id)


def read_curves(connection: Connection, study_ids: Collection[int]) -> dict[int, Curve]:
    """The curves of some studies' trials, by trial id."""
    blocks: dict[int, dict[str, Block]] = defaultdict(dict)
    for trial_id, key, block in optuna_tables.read_hidden(connection, study_ids, CURVE):
        blocks[trial_id][key] = block
    return {trial_id: _join(found) for trial_id, found in blocks.items()}


def read_curve(connection: Connection, trial_id: int, after: int = 0, until: int = 0) -> Curve:
    """One trial's curve past step `after`. Only the blocks up to step `until` need be read."""
    start = after - after % BLOCK
    if start and until - start <= 500 * BLOCK:
        keys = [f"{CURVE}{at + 1}" for at in range(start, until, BLOCK)]
        if found := optuna_tables.read_hidden_of(connection, trial_id, keys=keys):
            return _join(found).between(after - start)
    return _join(optuna_tables.read_hidden_of(connection, trial_id, CURVE)).between(after)


def is_drawn(step: int) -> bool:
    """Whether it is an intermediate value: each below 256, and then 128 in each doubling."""
    return step % (1 << max(0, step.bit_length() - 8)) == 0


def _pack(curve: Curve) -> Block:
    columns = {name: np.asarray(values, "<f8") for name, values in curve.columns.items()}
    return {name: base64.b64encode(values.tobytes()).decode() for name, values in columns.items()}


def _join(blocks: Mapping[str, Block]) -> Curve:
    columns = defaultdict(list)
    for key in sorted(blocks, key=lambda key: int(key.removeprefix(CURVE))):
        for name, text in blocks[key].items():
            columns[name].append(np.frombuffer(base64.b64decode(text), "<f8"))
    return Curve({name: np.hstack(parts, dtype=float).tobytes() for name, parts in columns.items()})
