"""Where a claimed cell starts from: its own checkpoint, a shorter study's, or nothing."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection

from nlitune.home import Home
from nlitune.specs.spec import Parameters
from nlitune.storage.checkpoint_files import checkpoint_path, saved_checkpoints
from nlitune.storage.optuna_tables import read_parameters, read_trials
from nlitune.storage.studies import Study, read_studies
from nlitune.training.checkpoints import DamagedCheckpointError, load_checkpoint
from nlitune.training.member import TrialProgress
from nlitune.training.task import Task
from nlitune.workers.claims import Claim

logger = logging.getLogger(__name__)

ReusableResults = list[tuple[Parameters, Path]]


def find_legacy(connection: Connection, home: Home, study: Study) -> ReusableResults:
    """The checkpoints of the studies that differ only by a lower epoch cap, furthest first."""
    shorter = {s.id: s for s in read_studies(connection) if study.continues(s)}
    points = read_parameters(connection, shorter)
    trials = read_trials(connection, shorter, ("checkpoint", "epochs"))
    saved = [trial for trial in trials if "checkpoint" in trial.attributes]
    return [
        (
            points[trial.id],
            checkpoint_path(home, shorter[trial.study_id].uuid, trial.attributes["checkpoint"]),
        )
        for trial in sorted(saved, key=lambda trial: -trial.attributes["epochs"])
    ]


def start_members(
    home: Home, study: Study, task: Task, claims: Sequence[Claim], legacy: ReusableResults
) -> list[TrialProgress]:
    """A member for each claim, as far along as this machine's checkpoints allow."""
    members = []
    restarted: Counter[str] = Counter()
    for claim in claims:
        # The folder is asked and not the trial, whose copy in a renamed study may be behind.
        paths = saved_checkpoints(home, study.uuid, claim.cell)
        paths += [path for point, path in legacy if point == claim.parameters]
        found = filter(None, map(_load, paths))
        member = next((each for each in found if each.parameters == claim.parameters), None)
        if member is None and (paths or claim.saved_on):
            restarted[claim.saved_on or "another machine"] += 1
        member = member or TrialProgress.fresh(task, claim.cell, claim.parameters)
        member.key = claim.cell
        members.append(member)
    for host, count in restarted.items():
        logger.warning(
            "%s: starting %d cells again from epoch 0, because their checkpoints, saved on %s, "
            "are not in %s. Workers resume each other's cells when they share $NLITUNE_HOME.",
            *(study.name, count, host, home.checkpoints),
        )
    if resumed := [member.epochs for member in members if member.epochs]:
        logger.info("%s: resuming %d cells after epoch %d.", study.name, len(resumed), min(resumed))
    return members


def _load(path: Path) -> TrialProgress | None:
    if not path.exists():
        return None
    try:
        return load_checkpoint(path)
    except DamagedCheckpointError as error:
        logger.warning("%s", error)
        return None
