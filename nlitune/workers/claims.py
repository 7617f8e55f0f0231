"""Taking cells. Each function runs in one transaction, under the study's lock."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.search.distributions import holding
from nlitune.search.samplers import Proposal
from nlitune.search.search import Search
from nlitune.specs.spec import Parameters
from nlitune.specs.trial import TrialConfig
from nlitune.storage import optuna_tables
from nlitune.storage.cells import CLAIM_ATTRIBUTES, MAX_FAILURES, Cell, read_cells
from nlitune.storage.leases import Lease, renew
from nlitune.storage.optuna_tables import Attributes, Trial
from nlitune.storage.studies import PLANNED, Study, StudyGoneError, lock_study
from nlitune.workers.options import RunOptions
from nlitune.workers.sharing import Workers, share

logger = logging.getLogger(__name__)

_ATTRIBUTES = (*CLAIM_ATTRIBUTES, "sampled_from", "furthest", "progressed")


@dataclass(frozen=True)
class Claim:
    """A worker's right to train one cell."""

    cell: int
    trial: int  # its number, which survives renaming; its id does not
    parameters: Parameters
    config: TrialConfig
    saved_on: str | None  # the host of its last checkpoint
    is_last_try: bool


@dataclass(frozen=True)
class ClaimRequest:
    """What a worker holds of a study already, and how much more it wants."""

    holding: Collection[int]
    cost: Callable[[int], float]  # of a cell
    budget: float  # the most that the held cells may cost together
    options: RunOptions
    open_studies: int = 1  # among which the idle workers will spread
    proposals: Mapping[int, Proposal] = field(default_factory=dict)


@dataclass(frozen=True)
class Unproposed:
    """No claim yet: these cells need points. A sampler may be slow, so it runs outside the lock."""

    enqueued: dict[int, Parameters | None]  # by cell


def claim_cells(
    connection: Connection, uuid: str, me: Lease, search: Search, request: ClaimRequest
) -> list[Claim] | Unproposed:
    """Free the cells of dead workers, then take a fair share of those that may start."""
    study = lock_study(connection, uuid)
    workers = Workers.read(connection)
    if me.id not in workers.live:  # or its new trials would look abandoned
        renew(connection, me, request.options.lease_seconds)
        workers = Workers.read(connection)
    cells = read_cells(connection, [study], _ATTRIBUTES)[study.id]
    freed = _free_abandoned(connection, cells, workers.live, me, request.holding)
    enqueued = _read_enqueued(connection, study, cells, search)
    if freed or len(enqueued) < sum(cell.is_enqueued for cell in cells):
        cells = read_cells(connection, [study], _ATTRIBUTES)[study.id]
    candidates = workers.startable(study, cells, me, request.holding, request.options.parallel)
    idle = len(workers.idle(uuid, me, cells))
    if not candidates or (request.holding and idle):
        return []
    chosen = _choose(candidates, request, math.ceil((idle + 1) / request.open_studies))

    new = {
        c.index: enqueued[c.enqueued.id] if c.enqueued else None for c in chosen if not c.attempts
    }
    proposals = {cell: search.propose(cell, new[cell]) for cell in new if search.grid}
    proposals |= {c: p for c, p in request.proposals.items() if new.get(c) in (None, p.enqueued)}
    if new.keys() - proposals.keys():
        return Unproposed({cell: new[cell] for cell in new if cell not in proposals})

    points = optuna_tables.read_parameters(connection, [study.id])
    running = [points[cell.attempts[-1].id] for cell in cells if cell.index in request.holding]
    claims = []
    for cell in chosen:
        if cell.attempts:
            point = points[cell.attempts[-1].id]
            seen, fixed = cell.latest("sampled_from", 0), cell.latest("enqueued")
            proposals[cell.index] = Proposal(point, seen, fixed, search.marks(point))
        elif proposals[cell.index].parameters in running:
            continue  # it waits for its twin, and then reuses that one's result
        running.append(proposals[cell.index].parameters)
        trial = _take(connection, study, cell, proposals[cell.index], search)
        parameters = proposals[cell.index].parameters
        config = search.spec.config(parameters)  # as it was checked, whatever is stored now
        attributes = {
            "study_uuid": study.uuid,
            "trial_key": config.key,
            "cell": cell.index,
            "worker": me.id,
            "host": me.host,
            "cost": request.cost(cell.index),
            "failures": cell.latest("failures", 0),
            "faults": cell.faults or None,
            "furthest": max(cell.latest("furthest", 0), cell.latest("steps", 0)),
            "progressed": False,
            "stop_reason": None,
            "error": None,
        }
        optuna_tables.set_attributes(connection, {trial.id: attributes})
        saved_on, is_last_try = cell.saved_on.get("host"), _is_last_try(cell)
        claims.append(Claim(cell.index, trial.number, parameters, config, saved_on, is_last_try))
    return claims


def forgive_failures(connection: Connection, uuid: str) -> None:
    """Give the cells that failed for good their tries back."""
    study = lock_study(connection, uuid)
    failed = [cell for cell in read_cells(connection, [study])[study.id] if cell.has_failed]
    optuna_tables.set_attributes(connection, {c.attempts[-1].id: {"failures": 0} for c in failed})


def acquit(connection: Connection, uuids: Collection[str], worker: str) -> None:
    """Give back the cells of a worker that its engine or device has ended. None is to blame."""
    for uuid in sorted(uuids):
        with suppress(StudyGoneError):
            study = lock_study(connection, uuid)
            cells = read_cells(connection, [study])[study.id]
            for trial in (cell.attempts[-1] for cell in cells if cell.holder == worker):
                optuna_tables.set_state(connection, trial.id, "WAITING")
                optuna_tables.set_attributes(connection, {trial.id: {"stop_reason": "interrupted"}})


def stop_study(connection: Connection, uuid: str) -> None:
    """Plan no more cells than have started, as Optuna's `study.stop()` asks."""
    study = lock_study(connection, uuid)
    started = [cell for cell in read_cells(connection, [study])[study.id] if cell.attempts]
    if study.spec.sampler != "grid":
        started = [cell for cell in started if cell.has_score or not cell.has_ended]
    if len(started) < study.planned:
        optuna_tables.set_study_attributes(connection, study.id, {PLANNED: len(started)})


def _take(
    connection: Connection, study: Study, cell: Cell, proposal: Proposal, search: Search
) -> Trial:
    """The cell's trial, RUNNING: the one that it has, or the enqueued one, or a new one."""
    if trial := cell.open_attempt or cell.enqueued:
        optuna_tables.set_state(connection, trial.id, "RUNNING")
    else:
        trial = optuna_tables.create_trial(connection, study.id)
    if not cell.open_attempt:
        point = proposal.parameters
        origin = {"sampled_from": proposal.sampled_from, "enqueued": proposal.enqueued}
        distributions = holding(search.distributions, point)
        optuna_tables.set_parameters(connection, trial.id, point, distributions)
        optuna_tables.set_attributes(connection, {trial.id: origin})
        optuna_tables.set_hidden(connection, {trial.id: proposal.marks})
    return trial


def _read_enqueued(
    connection: Connection, study: Study, cells: Sequence[Cell], search: Search
) -> dict[int, Parameters]:
    """The enqueued trials' values, by trial id. One that cannot run fails, and is no cell."""
    points = {}
    for trial in (cell.enqueued for cell in cells if cell.enqueued):
        hidden = optuna_tables.read_hidden_of(connection, trial.id, keys=["fixed_params"])
        try:
            points[trial.id] = search.check_enqueued(hidden.get("fixed_params", {}))
        except NlituneError as error:
            logger.warning("%s: enqueued trial %d cannot run: %s", study.name, trial.number, error)
            optuna_tables.end_trial(connection, trial.id, "FAIL", None)
            optuna_tables.set_attributes(connection, {trial.id: {"error": str(error)}})
    return points


def _free_abandoned(
    connection: Connection,
    cells: Sequence[Cell],
    live: Collection[str],
    me: Lease,
    held: Collection[int],
) -> bool:
    """Give back each RUNNING trial that nobody is training. Returns whether there was one."""
    news: dict[int, Attributes] = {}
    for cell in (cell for cell in cells if cell.holder):
        if cell.holder not in live:
            news[cell.attempts[-1].id] = _after_death(cell)
        elif cell.holder == me.id and cell.index not in held:
            # A claim of this worker's own whose commit was never acknowledged.
            news[cell.attempts[-1].id] = {"stop_reason": "interrupted"}
    for trial_id, attributes in news.items():
        if attributes["stop_reason"] == "error":
            optuna_tables.end_trial(connection, trial_id, "FAIL", None)
        else:
            optuna_tables.set_state(connection, trial_id, "WAITING")
    optuna_tables.set_attributes(connection, news)
    return bool(news)


def _after_death(cell: Cell) -> Attributes:
    """A death counts against the cell only if its worker saved nothing, and got no further than
    any before it."""
    if cell.latest("progressed"):
        return {"stop_reason": "interrupted"}
    failure = cell.after_failure()
    return failure | {
        "stop_reason": "error" if failure["failures"] >= MAX_FAILURES else "interrupted",
        "error": f"Its worker on {cell.latest('host')} died without making progress "
        "(killed, or out of memory?).",
    }


def _is_last_try(cell: Cell) -> bool:
    return bool(cell.latest("failures", 0) == MAX_FAILURES - 1)


def _choose(candidates: Sequence[Cell], request: ClaimRequest, parts: int) -> list[Cell]:
    # A last try runs alone, so that a cell that kills its process takes no other with it.
    sound = {cell.index: cell for cell in candidates if not _is_last_try(cell)}
    if not sound:
        return [] if request.holding else [candidates[0]]
    spent = sum(map(request.cost, request.holding))
    chosen: list[int] = []
    for index in share({index: request.cost(index) for index in sound}, parts):
        spent += request.cost(index)
        if spent > request.budget and (chosen or request.holding):
            break
        chosen.append(index)
    return [sound[index] for index in sorted(chosen)]
