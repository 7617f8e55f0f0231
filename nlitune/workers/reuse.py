"""Work that is already done: results and checkpoints under the same trial key, in any study.

Curves and checkpoints are shared between studies. A pruner's verdict is not, because it depends on
the other trials of its own study.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sqlalchemy import Connection

from nlitune.home import Home
from nlitune.results.rows import TrialRow, read_rows
from nlitune.results.tables import RESULT_COLUMNS
from nlitune.search.samplers import grid_proposals
from nlitune.specs.trial import TrialConfig
from nlitune.storage import checkpoint_files as files
from nlitune.storage.curves import read_curve
from nlitune.storage.optuna_tables import read_hidden_of, studies_with
from nlitune.storage.packing import PREDICTIONS
from nlitune.storage.studies import Study, read_studies
from nlitune.training.checkpoints import (
    DamagedCheckpointError,
    ForeignCheckpointError,
    load_checkpoint,
)
from nlitune.training.progress import TrialProgress
from nlitune.workers.claims import Claim
from nlitune.workers.recording import Update

logger = logging.getLogger(__name__)

_RESULT = (*RESULT_COLUMNS, "best_step", "precision", "versions", "weights")


@dataclass(frozen=True)
class EarlierWork:
    """What the database has under one claim's key."""

    trials: list[TrialRow]  # furthest first
    ended: TrialRow | None = None  # one that stopped where the claim would
    result: Update | None = None  # that one's ending, as the claim's
    may_win: bool = False  # in the claim's study, which then needs its weights


@dataclass(frozen=True)
class Resumed:
    progress: TrialProgress
    own_file: Path | None = None  # the checkpoint in its study's folder that it goes on from
    continued_from: str | None = None  # or else the other study that trained it this far


def find_earlier_work(
    connection: Connection, home: Home, study: Study, claims: Sequence[Claim]
) -> Mapping[int, EarlierWork]:
    """By cell."""
    by_key = _trials_under(connection, [claim.config for claim in claims])
    to_beat = cache(lambda: _score_to_beat(connection, home, study, claims))
    found = {}
    for claim in claims:
        rows = sorted(by_key[claim.config.key], key=lambda row: -row.get("steps"))
        ended = [row for row in rows if _is_result_for(row, study, claim.config)]
        if not (row := max(ended, key=lambda row: _has_weights(home, row), default=None)):
            found[claim.cell] = EarlierWork(rows)
            continue
        is_new = row.cell.has_score and all(other.study.uuid != study.uuid for other in ended)
        may_win = is_new and (_has_weights(home, row) or _cost(study, row) <= to_beat())
        found[claim.cell] = EarlierWork(rows, row, _as_update(connection, row, claim), may_win)
    return found


def take_result(home: Home, study: Study, earlier: EarlierWork, worker: str) -> Update | None:
    """The earlier result with its weights. Without them, only a result that cannot win is taken."""
    result, row = earlier.result, earlier.ended
    if not (result and row):
        return None
    name = files.final_name(result.claim.cell, result.claim.config.key, worker)
    if theirs := row.get("checkpoint"):
        source = files.checkpoint_path(home, row.study.uuid, theirs)
        with suppress(FileNotFoundError):
            files.share_file(source, files.checkpoint_path(home, study.uuid, name))
            return replace(result, attributes={**result.attributes, "checkpoint": name})
    return None if earlier.may_win else result


def resume(home: Home, study: Study, claim: Claim, earlier: EarlierWork) -> Resumed | None:
    """The furthest sound checkpoint on this machine that the claim can go on from."""
    # The folder is asked and not the trial, whose copy in a renamed study may be behind.
    for path, progress in _load(files.saved_checkpoints(home, study.uuid, claim.cell), claim):
        return Resumed(progress, own_file=path)
    cap = claim.config.max_steps
    for row in (row for row in earlier.trials if row.get("steps") <= cap):
        for _, progress in _load(
            files.saved_checkpoints(home, row.study.uuid, row.cell.index), claim
        ):
            if progress.state.weights and progress.steps <= cap:
                return Resumed(progress, continued_from=row.study.name)
    return None


def _trials_under(
    connection: Connection, configs: Sequence[TrialConfig]
) -> Mapping[str, list[TrialRow]]:
    """The trials that have trained, by key, of each study that has one of these."""
    ids = studies_with(connection, "trial_key", [config.key for config in configs])
    studies = [study for study in read_studies(connection) if study.id in ids]
    by_key = defaultdict(list)
    for rows in read_rows(connection, studies).values():
        for row in (row for row in rows if row.get("steps")):
            by_key[row.get("trial_key")].append(row)
    return by_key


def _score_to_beat(
    connection: Connection, home: Home, study: Study, claims: Sequence[Claim]
) -> float:
    """The best among the study's own results, and those that it will take with their weights."""
    grid = grid_proposals(study.spec)[: study.planned] if study.spec.sampler == "grid" else []
    configs = [claim.config for claim in claims] + [study.spec.config(c.parameters) for c in grid]
    by_key = _trials_under(connection, configs)
    rivals = [row for row in read_rows(connection, [study])[study.id] if row.cell.has_score]
    rivals += [
        row
        for config in configs
        for row in by_key[config.key]
        if _is_result_for(row, study, config) and _has_weights(home, row)
    ]
    return min((_cost(study, row) for row in rivals), default=math.inf)


def _cost(study: Study, row: TrialRow) -> float:
    return study.spec.objective.cost(row.get(study.spec.objective.column))


def _has_weights(home: Home, row: TrialRow) -> bool:
    name = row.get("checkpoint")
    return bool(name) and files.checkpoint_path(home, row.study.uuid, name).exists()


def _is_result_for(row: TrialRow, study: Study, config: TrialConfig) -> bool:
    """Whether the trial stopped where this study would stop it."""
    cap = config.max_steps
    if not row.cell.is_done or row.get("steps") > cap or row.stop_reason == "deadline":
        return False
    if not study.spec.by_tune and row.cell.has_score and row.get("test_accuracy") is None:
        return False  # its weights may be here, and then only the testing is left
    if row.stop_reason == "pruned":
        return row.study.uuid == study.uuid
    return row.stop_reason != "max_epochs" or row.get("steps") == cap


def _as_update(connection: Connection, row: TrialRow, claim: Claim) -> Update:
    assert row.attempt
    attributes = {key: row.get(key) for key in _RESULT}
    attributes["reused_from"] = row.get("reused_from", row.study.name)
    predictions = read_hidden_of(connection, row.attempt.id, keys=[PREDICTIONS]).get(PREDICTIONS)
    return Update(claim, read_curve(connection, row.attempt.id), attributes, predictions)


def _load(paths: Sequence[Path], claim: Claim) -> Iterator[tuple[Path, TrialProgress]]:
    for path in paths:
        try:
            yield path, load_checkpoint(path, claim.cell, claim.config)
        except ForeignCheckpointError:  # a copy of the study has another point in this cell
            continue
        except DamagedCheckpointError as error:
            logger.warning("%s Its epochs are trained again.", str(error).rstrip(".") + ".")
            if not files.is_final(path.name):  # or it would outrank the files that replace it
                path.unlink(missing_ok=True)
