"""Curves in a trial's system attributes, a block of epochs in each.

A visit rewrites only the last block, so its cost does not grow with the curve. Optuna's
intermediate values, which its dashboard draws, hold a thinned copy of the dev loss.
"""

import base64
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from nlitune.storage import optuna_tables

CURVE = "nlitune:curve:"  # then the block's first epoch
BLOCK = 256

Curve = NDArray[np.float64]
"""(epochs, 3): train loss, dev loss and dev accuracy."""


@dataclass(frozen=True)
class Growth:
    """A trial's whole curve, and how much of it the database has."""

    curve: Sequence[Sequence[float]]
    stored: int
    is_final: bool


def write_curves(connection: Connection, by_trial: Mapping[int, Growth]) -> None:
    blocks, losses = {}, []
    for trial_id, growth in by_trial.items():
        curve, stored = growth.curve, growth.stored
        starts = range(stored - stored % BLOCK, len(curve), BLOCK) if len(curve) > stored else ()
        blocks[trial_id] = {f"{CURVE}{at + 1}": _pack(curve[at : at + BLOCK]) for at in starts}
        epochs = [epoch for epoch in range(stored + 1, len(curve) + 1) if is_drawn(epoch)]
        if growth.is_final and len(curve) and not is_drawn(len(curve)):
            epochs.append(len(curve))
        losses += [(trial_id, epoch, curve[epoch - 1][1]) for epoch in epochs]
    optuna_tables.set_hidden(connection, blocks)
    optuna_tables.report(connection, losses)


def clear_curve(connection: Connection, trial_id: int) -> None:
    optuna_tables.delete_hidden(connection, trial_id, CURVE)
    optuna_tables.clear_reports(connection, trial_id)


def read_curves(connection: Connection, study_ids: Collection[int]) -> dict[int, Curve]:
    """The curves of some studies' trials, by trial id."""
    blocks: dict[int, dict[str, str]] = defaultdict(dict)
    for trial_id, key, text in optuna_tables.read_hidden(connection, study_ids, CURVE):
        blocks[trial_id][key] = text
    return {trial_id: _join(found) for trial_id, found in blocks.items()}


def read_curve(connection: Connection, trial_id: int, after: int = 0, until: int = 0) -> Curve:
    """One trial's curve past epoch `after`. Only the blocks up to epoch `until` need be read."""
    start = after - after % BLOCK
    if start and until - start <= 500 * BLOCK:
        keys = [f"{CURVE}{at + 1}" for at in range(start, until, BLOCK)]
        if found := optuna_tables.read_hidden_of(connection, trial_id, keys=keys):
            return _join(found)[after - start :]
    return _join(optuna_tables.read_hidden_of(connection, trial_id, CURVE))[after:]


def is_drawn(epoch: int) -> bool:
    """Whether it is an intermediate value: each below 256, and then 128 in each doubling."""
    return epoch % (1 << max(0, epoch.bit_length() - 8)) == 0


def _pack(epochs: Sequence[Sequence[float]]) -> str:
    return base64.b64encode(np.fromiter(chain.from_iterable(epochs), "<f8").tobytes()).decode()


def _join(blocks: Mapping[str, str]) -> Curve:
    keys = sorted(blocks, key=lambda key: int(key.removeprefix(CURVE)))
    joined = b"".join(base64.b64decode(blocks[key]) for key in keys)
    return np.frombuffer(joined, "<f8").reshape(-1, 3)
