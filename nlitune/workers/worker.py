"""The worker: go to a study that has work, until every cell is done or cannot be."""

import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.loading import Catalog
from nlitune.specs.study import StudySpec
from nlitune.storage.connecting import open_database
from nlitune.storage.leases import Lease, present
from nlitune.storage.studies import Study, StudyGoneError
from nlitune.training.engines import use_threads
from nlitune.workers.opening import check_unchanged
from nlitune.workers.options import RunOptions
from nlitune.workers.preparing import PreparedStudy, equip
from nlitune.workers.runner import StudyRunner, WorkerContext
from nlitune.workers.sharing import Survey
from nlitune.workers.stopping import Interrupted, Stop

logger = logging.getLogger(__name__)

OUTAGE_SECONDS = 15 * 60
"""How long a worker waits for a database that has gone away."""


@dataclass(frozen=True)
class Assignment:
    """All that a worker is told. It can be sent to another process."""

    storage: str = field(repr=False)  # with its password
    home: Home
    catalog: Catalog
    studies: dict[str, StudySpec]  # by UUID
    options: RunOptions
    me: Lease


def work(assignment: Assignment, stop: Stop) -> None:
    """Run until the studies are settled or `stop` is set."""
    options = assignment.options
    use_threads(options.threads_each)
    database = open_database(assignment.storage, create=True, stall_seconds=options.lease_seconds)
    database.patience = OUTAGE_SECONDS
    database.should_give_up = lambda: stop.signal is not None
    post = WorkerContext(database, assignment.home, assignment.me, options, stop)
    with (
        closing(database),
        present(database, post.me, options.lease_seconds),
        suppress(Interrupted),
    ):
        _serve(post, assignment)


def _serve(post: WorkerContext, assignment: Assignment) -> None:
    uuids = list(assignment.studies)
    at_hand: dict[str, PreparedStudy] = {}
    has_said_waiting = False
    while True:
        post.stop.poll()
        started = time.monotonic()
        survey = post.database.read(Survey.take, uuids)
        pause = min(15.0, max(0.2, 20 * (time.monotonic() - started)))
        if open_studies := survey.open_to(post.me, post.options.parallel):
            study = open_studies[0]
            if study.uuid not in at_hand:
                at_hand = _equip(assignment, study)  # one study's data in memory at a time
            if not at_hand:
                uuids.remove(study.uuid)
                continue
            try:
                StudyRunner(post, study, at_hand[study.uuid]).run(len(open_studies))
            except StudyGoneError as error:
                logger.warning("%s: %s", study.name, error)
        elif survey.is_settled():
            return
        else:
            if not has_said_waiting and post.options.workers == 1:
                logger.info("Other workers hold the cells left. Waiting to share or take over.")
                has_said_waiting = True
            _sleep(pause, post.stop)


def _equip(assignment: Assignment, study: Study) -> dict[str, PreparedStudy]:
    """Empty if the study's files have gone or changed since the run began."""
    settings = assignment.studies[study.uuid]
    try:
        equipment = equip(assignment.catalog, assignment.home, settings, assignment.options)
        check_unchanged(study, settings, equipment.task.data)
    except NlituneError as error:
        logger.warning("Leaving %s: %s", study.name, error)
        return {}
    return {study.uuid: equipment}


def _sleep(seconds: float, stop: Stop) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        stop.poll()
        time.sleep(0.05)
