"""Work that is already done: results and checkpoints under the same trial key, in any study.

Curves and checkpoints are shared between studies. A pruner's verdict is not, because it depends on
the other trials of its own study.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection

from nlitune.home import Home
from nlitune.results.rows import TrialRow, read_rows
from nlitune.results.tables import RESULT_COLUMNS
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
    result: Update | None = None  # the claim's ending, if the first of them has it


@dataclass(frozen=True)
class Resumed:
    progress: TrialProgress
    own_file: Path | None = None  # the checkpoint in its study's folder that it goes on from
    continued_from: str | None = None  # or else the other study that trained it this far


def find_earlier_work(
    connection: Connection, study: Study, claims: Sequence[Claim]
) -> Mapping[int, EarlierWork]:
    """By cell."""
    ids = studies_with(connection, "trial_key", [claim.config.key for claim in claims])
    by_key = defaultdict(list)
    for rows in read_rows(
        connection, [s for s in read_studies(connection) if s.id in ids]
    ).values():
        for row in (row for row in rows if row.get("steps")):
            by_key[row.get("trial_key")].append(row)
    found = {}
    for claim in claims:
        rows = sorted(by_key[claim.config.key], key=lambda row: -row.get("steps"))
        ended = [row for row in rows if _is_result_for(row, study, claim)]
        result = _as_update(connection, ended[0], claim) if ended else None
        found[claim.cell] = EarlierWork(ended or rows, result)
    return found


def take_result(home: Home, study: Study, earlier: EarlierWork, worker: str) -> Update:
    """The earlier trial's result, with its weights if they are on this machine."""
    result, row = earlier.result, earlier.trials[0]
    assert result
    name = files.final_name(result.claim.cell, result.claim.config.key, worker)
    if theirs := row.get("checkpoint"):
        source = files.checkpoint_path(home, row.study.uuid, theirs)
        with suppress(FileNotFoundError):
            files.share_file(source, files.checkpoint_path(home, study.uuid, name))
            return replace(result, attributes={**result.attributes, "checkpoint": name})
    return result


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


def _is_result_for(row: TrialRow, study: Study, claim: Claim) -> bool:
    """Whether the trial stopped where this study would stop it."""
    cap = claim.config.max_steps
    if not row.cell.is_done or row.get("steps") > cap:
        return False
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
