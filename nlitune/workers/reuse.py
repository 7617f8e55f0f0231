"""Work that is already done: results and checkpoints under the same trial key, in any study."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection

from nlitune.home import Home
from nlitune.specs.spec import Parameters
from nlitune.storage import checkpoint_files as files
from nlitune.storage.cells import Cell, read_cells
from nlitune.storage.curves import read_curve
from nlitune.storage.optuna_tables import read_hidden_of, read_parameters
from nlitune.storage.packing import PREDICTIONS
from nlitune.storage.studies import Study, read_studies
from nlitune.training.checkpoints import DamagedCheckpointError, load_checkpoint
from nlitune.training.progress import TrialProgress
from nlitune.workers.claims import Claim
from nlitune.workers.recording import Update

logger = logging.getLogger(__name__)

_RESULT = (
    *("stop_reason", "converged", "best_epoch", "seconds"),
    *("train_accuracy", "dev_loss", "dev_accuracy", "test_accuracy", "test_f1"),
    *("engine", "device", "precision", "versions", "weights"),
)


@dataclass(frozen=True)
class Donor:
    """Another cell with a claim's trial key."""

    study: Study
    cell: Cell


@dataclass
class Reusable:
    """What the database has for one claim."""

    donors: list[Donor] = field(default_factory=list)  # furthest first
    result: Update | None = None  # the claim's ending, if a donor has it


@dataclass(frozen=True)
class Resumed:
    progress: TrialProgress
    continued_from: str | None = None  # the other study that trained it this far
    was_final: bool = False  # its own last checkpoint, whose result the database missed


def find_reusable(
    connection: Connection, study: Study, claims: Sequence[Claim]
) -> dict[int, Reusable]:
    """By cell, whatever any study has under each claim's key."""
    alike = [
        other
        for other in read_studies(connection)
        if other.settings.base_name == study.settings.base_name
        and other.training_key == study.training_key
    ]
    points = read_parameters(connection, [other.id for other in alike])
    cells = read_cells(connection, alike, keys=None)
    by_key: dict[str, list[Donor]] = {}
    for other in alike:
        for cell in (cell for cell in cells[other.id] if cell.latest("epochs")):
            key = other.trial_key(points[cell.attempts[-1].id])
            by_key.setdefault(key, []).append(Donor(other, cell))
    found = {}
    for claim in claims:
        donors = by_key.get(study.trial_key(claim.parameters), [])
        donors = sorted(donors, key=lambda donor: -donor.cell.latest("epochs"))
        if whole := [donor for donor in donors if _has_result(donor, study, claim.parameters)]:
            found[claim.cell] = Reusable(whole, _as_update(connection, whole[0], claim))
        else:
            found[claim.cell] = Reusable(donors)
    return found


def take_result(home: Home, study: Study, reusable: Reusable, worker: str) -> Update:
    """The donor's result, with its weights if they are on this machine."""
    result = reusable.result
    assert result
    name = files.final_name(result.claim.cell, study.trial_key(result.claim.parameters), worker)
    donor = reusable.donors[0]
    if theirs := donor.cell.latest("checkpoint"):
        source = files.checkpoint_path(home, donor.study.uuid, theirs)
        with suppress(FileNotFoundError):
            files.share_file(source, files.checkpoint_path(home, study.uuid, name))
            attributes = {**result.attributes, "checkpoint": name}
            return Update(result.claim, result.curve, attributes, result.predictions)
    return result


def resume(home: Home, study: Study, claim: Claim, donors: Sequence[Donor]) -> Resumed | None:
    """The furthest sound checkpoint on this machine that the claim can go on from."""
    key, cap = study.trial_key(claim.parameters), _cap(study, claim.parameters)
    # The folder is asked and not the trial, whose copy in a renamed study may be behind.
    for path, progress in _load(files.saved_checkpoints(home, study.uuid, claim.cell, key), claim):
        return Resumed(progress, was_final=files.is_final(path.name))
    for donor in donors:
        paths = files.saved_checkpoints(home, donor.study.uuid, donor.cell.index, key)
        for _, progress in _load(paths if donor.cell.latest("epochs") <= cap else [], claim):
            if progress.state.weights and progress.epochs <= cap:
                return Resumed(progress, donor.study.name)
    return None


def _cap(study: Study, parameters: Parameters) -> float:
    protocol = study.settings.protocol.overridden_by(parameters).in_evaluations()
    return protocol.max_epochs or math.inf


def _has_result(donor: Donor, study: Study, parameters: Parameters) -> bool:
    """Whether the donor stopped where this study would stop it."""
    cell, cap = donor.cell, _cap(study, parameters)
    if not cell.is_done or cell.latest("epochs") > cap:
        return False
    same_cap = _cap(donor.study, parameters) == cap
    if cell.latest("stop_reason") == "pruned":
        return same_cap and donor.study.settings.pruner == study.settings.pruner
    return same_cap or cell.latest("stop_reason") != "max_epochs"


def _as_update(connection: Connection, donor: Donor, claim: Claim) -> Update:
    trial = donor.cell.attempts[-1]
    attributes = {key: trial.attributes.get(key) for key in _RESULT}
    attributes["reused_from"] = trial.attributes.get("reused_from", donor.study.name)
    predictions = read_hidden_of(connection, trial.id, keys=[PREDICTIONS]).get(PREDICTIONS)
    return Update(claim, read_curve(connection, trial.id).tolist(), attributes, predictions)


def _load(paths: Sequence[Path], claim: Claim) -> Iterator[tuple[Path, TrialProgress]]:
    for path in paths:
        try:
            progress = load_checkpoint(path)
        except DamagedCheckpointError as error:
            logger.warning("%s Its epochs are trained again.", str(error).rstrip(".") + ".")
            if not files.is_final(path.name):  # or it would outrank the files that replace it
                path.unlink(missing_ok=True)
        else:
            if progress.parameters == claim.parameters:
                progress.key = claim.cell
                yield path, progress
