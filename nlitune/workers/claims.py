"""Taking cells. Each function runs in one transaction, under the study's lock."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from nlitune.search.samplers import Observation, Proposal, Sampler
from nlitune.specs.spec import Parameters
from nlitune.storage import optuna_tables
from nlitune.storage.cells import CLAIM_ATTRIBUTES, MAX_FAILURES, Cell, read_cells
from nlitune.storage.leases import Lease, renew
from nlitune.storage.optuna_tables import Attributes
from nlitune.storage.studies import Study, lock_study
from nlitune.workers.options import RunOptions
from nlitune.workers.sharing import Crew, share

_ATTRIBUTES = (*CLAIM_ATTRIBUTES, "dev_loss", "sampled_from")


@dataclass(frozen=True)
class Claim:
    """A worker's right to train one cell, as one trial."""

    cell: int
    trial: int  # its number, which survives renaming; its id does not
    parameters: Parameters
    saved_on: str | None  # the host of the last checkpoint that an earlier attempt saved
    is_last_try: bool


@dataclass(frozen=True)
class ClaimRequest:
    """What a worker holds of a study already, and how much more it wants."""

    holding: Collection[int]
    cost: Callable[[int], float]  # of a cell
    budget: float  # the most that the held cells may cost together
    options: RunOptions
    open_studies: int = 1  # among which the idle workers will spread


def claim_cells(
    connection: Connection,
    uuid: str,
    me: Lease,
    sampler: Sampler,
    appetite: ClaimRequest,
    provenance: Attributes,
) -> list[Claim]:
    """Close the attempts of dead workers, then start a trial for each cell of a fair share."""
    study = lock_study(connection, uuid)
    crew = Crew.read(connection)
    if me.id not in crew.live:  # or its new trials would look abandoned
        renew(connection, me, appetite.options.lease_seconds)
        crew = Crew.read(connection)
    cells = _close_abandoned(connection, study, crew.live, me, appetite.holding)
    candidates = crew.startable(study, cells, me, appetite.holding, appetite.options.parallel)
    idle = len(crew.idle(uuid, me, cells))
    if not candidates or (appetite.holding and idle):
        return []
    chosen = _choose(candidates, appetite, math.ceil((idle + 1) / appetite.open_studies))

    is_grid = sampler.name == "grid"  # whose points follow from the cell alone
    points = {} if is_grid else optuna_tables.read_parameters(connection, [study.id])
    history = [] if is_grid else _history(cells, points)
    claims = []
    for cell in chosen:
        if cell.attempts and not is_grid:
            proposal = Proposal(points[cell.attempts[-1].id], cell.latest("sampled_from"))
        else:
            proposal = sampler.propose(cell.index, history)
            history.append(Observation(proposal.parameters))
        trial = optuna_tables.create_trial(
            connection, study.id, proposal.parameters, sampler.distributions
        )
        attributes = {
            "cell": cell.index,
            "worker": me.id,
            "host": me.host,
            "home": me.home,
            "cost": appetite.cost(cell.index),
            "failures": cell.latest("failures", 0),
            "sampled_from": proposal.sampled_from,
        }
        optuna_tables.set_attributes(connection, {trial.id: {**attributes, **provenance}})
        optuna_tables.set_hidden(connection, {trial.id: proposal.marks})
        claims.append(
            Claim(
                cell=cell.index,
                trial=trial.number,
                parameters=proposal.parameters,
                saved_on=cell.last_save.get("host"),
                is_last_try=_is_last_try(cell),
            )
        )
    return claims


def forgive_failures(connection: Connection, uuid: str) -> None:
    """Give the cells that failed for good their tries back."""
    study = lock_study(connection, uuid)
    failed = [cell for cell in read_cells(connection, [study])[study.id] if cell.has_failed]
    optuna_tables.set_attributes(connection, {c.attempts[-1].id: {"failures": 0} for c in failed})


def _close_abandoned(
    connection: Connection,
    study: Study,
    live: Collection[str],
    me: Lease,
    holding: Collection[int],
) -> list[Cell]:
    """Fail each RUNNING trial that nobody is training. Returns the cells as they then stand."""
    cells = read_cells(connection, [study], _ATTRIBUTES)[study.id]
    endings = {}
    for cell in cells:
        worker = cell.latest("worker")
        if cell.open_attempt and worker not in live:
            endings[cell.open_attempt.id] = _after_death(cell)
        elif cell.open_attempt and worker == me.id and cell.index not in holding:
            # A claim of this worker's own whose commit was never acknowledged.
            endings[cell.open_attempt.id] = {"stop_reason": "interrupted"}
    if not endings:
        return cells
    for trial_id in endings:
        optuna_tables.end_trial(connection, trial_id, "FAIL", None)
    optuna_tables.set_attributes(connection, endings)
    return read_cells(connection, [study], _ATTRIBUTES)[study.id]


def _after_death(cell: Cell) -> Attributes:
    """A death counts against the cell only if the attempt saved nothing and got no further than
    any before it."""
    *earlier, reached = (attempt.attributes.get("epochs", 0) for attempt in cell.attempts)
    if cell.latest("checkpoint") or reached > max(earlier, default=0):
        return {"stop_reason": "interrupted"}
    failures = cell.latest("failures") + 1
    return {
        "stop_reason": "error" if failures >= MAX_FAILURES else "interrupted",
        "failures": failures,
        "error": f"Its worker on {cell.latest('host')} died without making progress "
        "(killed, or out of memory?).",
    }


def _is_last_try(cell: Cell) -> bool:
    return bool(cell.latest("failures", 0) == MAX_FAILURES - 1)


def _choose(candidates: Sequence[Cell], appetite: ClaimRequest, parts: int) -> list[Cell]:
    # A last try runs alone, so that a cell that kills its process takes no other with it.
    sound = {cell.index: cell for cell in candidates if not _is_last_try(cell)}
    if not sound:
        return [] if appetite.holding else [candidates[0]]
    spent = sum(map(appetite.cost, appetite.holding))
    chosen: list[int] = []
    for index in share({index: appetite.cost(index) for index in sound}, parts):
        spent += appetite.cost(index)
        if spent > appetite.budget and (chosen or appetite.holding):
            break
        chosen.append(index)
    return [sound[index] for index in sorted(chosen)]


def _history(cells: Sequence[Cell], points: dict[int, Parameters]) -> list[Observation]:
    history = []
    for cell in cells:
        if cell.attempts and not cell.has_failed:
            last = cell.attempts[-1]
            if not cell.is_done:
                history.append(Observation(points[last.id]))
            elif last.state != "FAIL":
                loss, epochs = cell.latest("dev_loss"), cell.latest("epochs")
                history.append(Observation(points[last.id], last.state, loss, epochs))
    return history
