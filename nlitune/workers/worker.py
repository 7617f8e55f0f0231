"""The worker: run the studies that have work, as many at once as its device holds."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.storage.connecting import open_database
from nlitune.storage.leases import LEFT, Lease, depart, present
from nlitune.storage.studies import Study, StudyGoneError
from nlitune.training.engine import NAP_SECONDS
from nlitune.training.engines import use_threads
from nlitune.training.faults import (
    FASTEST_FIRST,
    Fault,
    Faulted,
    Rung,
    describe,
    is_device_error,
    ladder,
)
from nlitune.training.fused.triton import support
from nlitune.workers.opening import OpenStudy
from nlitune.workers.options import RunOptions
from nlitune.workers.runner import StudyRunner, WorkerContext
from nlitune.workers.sharing import Workload
from nlitune.workers.stopping import Interrupted, Stop

logger = logging.getLogger(__name__)

OUTAGE_SECONDS = 15 * 60
"""How long a worker waits for a database that has gone away."""

_last_search: dict[object, Search] = {}


@dataclass(frozen=True)
class Assignment:
    """All that a worker is told. It can be sent to another process."""

    storage: str = field(repr=False)  # with its password
    home: Home
    studies: dict[str, OpenStudy]  # by UUID
    options: RunOptions
    me: Lease
    objects: SearchObjects = field(default_factory=SearchObjects)
    faults: tuple[Fault, ...] = ()  # of its predecessors
    self_checks: dict[str, str | None] = field(default_factory=lambda: dict(support.verdicts))

    @property
    def top_rung(self) -> Rung:
        """The fastest that any of its studies may take."""
        engines = {engine for opened in self.studies.values() for engine in opened.engines}
        fastest = min(engines, key=FASTEST_FIRST.index)
        return ladder(Rung(fastest, self.options.device), self.faults)[0]

    @property
    def needs_own_process(self) -> bool:
        """A bad kernel can abort its process, and CUDA's errors last as long as theirs does."""
        is_spoilt = any(not fault.too_large for fault in self.faults)
        return self.options.device != "cpu" and (is_spoilt or self.top_rung.engine != "reference")

    def after(self, fault: Fault) -> "Assignment":
        """Tell the user of a fault, and rule its rung out."""
        logger.warning("%s", fault)
        successor = replace(self, faults=(*self.faults, fault))
        return replace(successor, me=replace(self.me, device=successor.top_rung.device))


def work(
    assignment: Assignment, stop: Stop, on_trials_ended: Callable[[], None] = lambda: None
) -> None:
    """Run until the studies are settled or `stop` is set.

    After a fault of an engine or a device, this gives the cells back and raises `Faulted`.
    """
    support.verdicts.update(assignment.self_checks)
    options, me = assignment.options, assignment.me
    use_threads(options.threads_each)
    database = open_database(assignment.storage, create=True, stall_seconds=options.lease_seconds)
    database.patience = OUTAGE_SECONDS
    database.should_give_up = lambda: stop.signal is not None
    stop.free_cells = lambda: database.write(depart, me.id, LEFT)
    context = WorkerContext(
        database, assignment.home, me, options, stop, on_trials_ended, assignment.faults
    )
    with closing(database), present(database, me, options.lease_seconds):
        worker = _Worker(context, assignment)
        try:
            worker.serve()
        except (Interrupted, Faulted, Exception) as error:
            worker.release()
            # CUDA reports a kernel's error in any later call, such as a checkpoint's copy.
            if is_device_error(error) and assignment.top_rung.device != "cpu":
                raise Faulted(Fault(assignment.top_rung, describe(error))) from error
            if isinstance(error, NlituneError) and stop.signal is not None:
                logger.warning("%s The checkpoints are saved, and the next run uses them.", error)
            elif not isinstance(error, Interrupted):
                raise


def _search_for(given: Assignment, uuid: str) -> Search:
    """A lone study gets the user's objects themselves, and several get copies."""
    if len(given.studies) > 1 or not given.objects.labels:
        return Search(given.studies[uuid].local.spec, copy.deepcopy(given.objects))
    # Objects that the last call used have seen the history, and must not be told it again.
    key = given.storage, uuid, given.objects.ids
    if key not in _last_search or given.options.retry_failed:
        _last_search.clear()
        _last_search[key] = Search(given.studies[uuid].local.spec, given.objects)
    return _last_search[key]


class _Worker:
    def __init__(self, context: WorkerContext, assignment: Assignment) -> None:
        self._context, self._assignment = context, assignment
        self._uuids = list(assignment.studies)
        self._runners: dict[str, StudyRunner] = {}  # by UUID, as is the next
        self._searches: dict[str, Search] = {}
        self._next_look = 0.0
        self._has_said_waiting = False

    def serve(self) -> None:
        while True:
            self._context.stop.poll()
            if self._wants_a_study() and not self._look_for_work():
                return
            has_stepped = False
            for uuid, runner in list(self._runners.items()):
                with self._until_deleted(uuid):
                    has_stepped |= runner.step(len(self._runners))
            if not has_stepped:
                time.sleep(NAP_SECONDS if self._runners else 0.05)

    def release(self) -> None:
        """Give back every claim. Files come first, since the database may be what has failed."""
        for runner in self._runners.values():
            try:
                runner.writer.save(runner.held)
            except NlituneError as error:
                logger.warning("%s", error)
            except (Faulted, RuntimeError) as error:  # the last checkpoints have to do
                logger.debug("Nothing more could be saved: %s", error)
        for runner in self._runners.values():
            with suppress(NlituneError):  # then the lease runs out
                runner.writer.end(list(runner.held), stop_reason="interrupted")

    def _wants_a_study(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        held = len(self._runners)
        return all(runner.backend.has_room(held) for runner in self._runners.values())

    def _look_for_work(self) -> bool:
        """Start on a study if one is open. Returns False once nothing is left to do."""
        context, started = self._context, time.monotonic()
        workload = context.database.read(Workload.read, self._uuids)
        pause = (100 if self._runners else 20) * (time.monotonic() - started)
        open_studies = [
            study
            for study in workload.open_to(context.me, context.options.parallel)
            if study.uuid not in self._runners
            and not (self._runners and workload.workers.idle(study.uuid, context.me))
        ]
        if open_studies:
            self._start(open_studies[0], len(open_studies))
            return True
        self._next_look = time.monotonic() + min(15.0, max(0.2, pause))
        if self._runners:
            return True
        if workload.is_settled() or context.options.deadline < math.inf:
            return False
        if not self._has_said_waiting and context.options.workers == 1:
            logger.info("Other workers hold the cells left. Waiting to share or take over.")
            self._has_said_waiting = True
        return True

    def _start(self, study: Study, open_studies: int) -> None:
        given, uuid = self._assignment, study.uuid
        opened = replace(given.studies[uuid], study=study)
        for other in given.studies.keys() - {uuid, *self._runners}:  # no data stays for those
            given.studies[other].local.loaded = {}
        if uuid not in self._searches:
            self._searches[uuid] = _search_for(given, uuid)
        try:
            for config in opened.local.spec.probes:
                opened.local.data(config)
        except NlituneError as error:  # its files have gone or changed since the run began
            logger.warning("Leaving %s: %s", study.name, error)
            self._uuids.remove(uuid)
            return
        runner = self._runners[uuid] = StudyRunner(self._context, opened, self._searches[uuid])
        with self._until_deleted(uuid):
            runner.claim(open_studies)

    @contextmanager
    def _until_deleted(self, uuid: str) -> Iterator[None]:
        """Drop the study's runner if the study is deleted, or once the runner holds nothing."""
        try:
            yield
        except StudyGoneError as error:
            logger.warning("%s: %s", self._assignment.studies[uuid].study.name, error)
            self._runners[uuid].held.clear()
        if not self._runners[uuid].held:
            del self._runners[uuid]
            self._next_look = 0.0
