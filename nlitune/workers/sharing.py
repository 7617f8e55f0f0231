"""Who should train what: which cells may start, a fair share of them, and when to hand over."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from nlitune.search.search import room_for_new_cells
from nlitune.storage.cells import Cell, read_cells
from nlitune.storage.leases import Lease, live_workers
from nlitune.storage.optuna_tables import running_values
from nlitune.storage.studies import UUID, Study, read_by_uuid


@dataclass(frozen=True)
class Workers:
    """The live workers, and which of them hold a cell."""

    live: dict[str, Lease]
    busy: set[str]

    @classmethod
    def read(cls, connection: Connection) -> "Workers":
        return cls(live_workers(connection), running_values(connection, "worker", UUID))

    def colleagues(self, uuid: str, me: Lease) -> list[Lease]:
        """The other workers that were asked to run a study."""
        return [
            other for other in self.live.values() if uuid in other.studies and other.id != me.id
        ]

    def idle(self, uuid: str, me: Lease, cells: Sequence[Cell] = ()) -> list[Lease]:
        """The colleagues that hold nothing, but for any with more blame for a cell still open."""
        retried = [cell for cell in cells if cell.faults and not cell.has_ended]
        return [
            other
            for other in self.colleagues(uuid, me)
            if other.id not in self.busy
            and all(_blame(other, cell) <= _blame(me, cell) for cell in retried)
        ]

    def startable(
        self,
        study: Study,
        cells: Sequence[Cell],
        me: Lease,
        holding: Collection[int],
        parallel: int,
    ) -> list[Cell]:
        """The cells that a worker may start now."""
        # A trial in the worker's own name that it does not hold is one that it lost track of.
        others = self.live.keys() - {me.id}
        states = ["running" if cell.index in holding else cell.state(others) for cell in cells]
        waiting = [cell for cell, state in zip(cells, states, strict=True) if state == "waiting"]
        started = [cell for cell in waiting if cell.attempts]
        new = sorted((c for c in waiting if not c.attempts), key=lambda c: not c.is_enqueued)
        running = states.count("running") + len(started)
        ended = states.count("done") + states.count("failed")
        room = room_for_new_cells(study.spec, [c.index for c in new], running, ended, parallel)
        waiting = started + new[:room]
        colleagues, idle = self.colleagues(study.uuid, me), self.idle(study.uuid, me, cells)
        return [cell for cell in waiting if not _suits_another(cell, me, colleagues, idle)]


def _blame(worker: Lease, cell: Cell) -> int:
    """How often a cell has failed under this worker, plus how often on its host."""
    return sum((id_ == worker.id) + (host == worker.host) for id_, host in cell.faults)


def _suits_another(
    cell: Cell, me: Lease, colleagues: Sequence[Lease], idle: Sequence[Lease]
) -> bool:
    """A retry goes to whoever had least to do with the failure, so that one broken machine cannot
    use up a cell's tries. A saved cell goes to an idle worker that sees its checkpoint."""
    if cell.faults:
        return any(_blame(other, cell) < _blame(me, cell) for other in colleagues)
    home = cell.saved_on.get("home", me.home)
    return home != me.home and any(other.home == home for other in idle)


def share(costs: Mapping[int, float], parts: int) -> list[int]:
    """The costliest cells that make up about one of `parts` equal shares; at least one cell.

    Taking them in order of cost keeps cells of one size together, which a GPU trains fastest.
    """
    target = sum(costs.values()) / parts
    taken: list[int] = []
    total = 0.0
    for cell in sorted(costs, key=lambda cell: (-costs[cell], cell)):
        if taken and parts > 1 and total + costs[cell] / 2 >= target:
            break
        taken.append(cell)
        total += costs[cell]
    return taken


def should_hand_over(
    connection: Connection, me: Lease, uuid: str, parallel: int, *, cheap_to_restart: bool
) -> bool:
    """Whether an idle worker has nothing to start, and `me` holds the most that it could take.

    A worker that cannot see this one's checkpoints counts only while `cheap_to_restart`.
    """
    for idle in Workers.read(connection).idle(uuid, me):
        if cheap_to_restart or idle.home == me.home:
            workload = Workload.read(connection, idle.studies)
            if (
                idle in workload.workers.idle(uuid, me, workload.cells.get(uuid, ()))
                and not workload.open_to(idle, parallel)
                and workload.costliest_holder() == me.id
            ):
                return True
    return False


@dataclass(frozen=True)
class Workload:
    """Some studies, their cells and the live workers, at one moment."""

    studies: list[Study]
    cells: dict[str, list[Cell]]  # by the study's UUID
    workers: Workers

    @classmethod
    def read(cls, connection: Connection, uuids: Collection[str]) -> "Workload":
        studies = read_by_uuid(connection, uuids)
        cells = read_cells(connection, studies)
        return cls(studies, {s.uuid: cells[s.id] for s in studies}, Workers.read(connection))

    def open_to(self, worker: Lease, parallel: int) -> list[Study]:
        """The studies with work for a worker that holds nothing; first those that nobody holds."""
        found = [
            study
            for study in self.studies
            if self.workers.startable(study, self.cells[study.uuid], worker, (), parallel)
        ]
        return sorted(found, key=lambda study: bool(self._running(study)))

    def is_settled(self) -> bool:
        """Whether every cell has its result or has failed for good."""
        return all(cell.has_ended for cells in self.cells.values() for cell in cells)

    def costliest_holder(self) -> str | None:
        """Of the workers that hold more than one cell, the one whose cells cost the most."""
        held = defaultdict(list)
        for study in self.studies:
            for cell in self._running(study):
                held[cell.latest("worker")].append(cell.latest("cost"))
        totals = {worker: sum(costs) for worker, costs in held.items() if len(costs) > 1}
        return max(sorted(totals), key=totals.__getitem__, default=None)

    def _running(self, study: Study) -> list[Cell]:
        return [
            cell for cell in self.cells[study.uuid] if cell.state(self.workers.live) == "running"
        ]
