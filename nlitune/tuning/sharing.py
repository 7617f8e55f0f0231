"""Who should train what: which cells may start, a fair share of them, and when to hand over."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from nlitune.tuning.cells import Cell, read_cells
from nlitune.tuning.optuna_tables import running_values
from nlitune.tuning.presence import Presence, live_workers
from nlitune.tuning.samplers import STARTUP_TRIALS
from nlitune.tuning.studies import Study, read_by_uuid


def startable(
    study: Study, cells: Sequence[Cell], live: Collection[str], parallel: int
) -> list[Cell]:
    """The waiting cells that may start now.

    TPE asked for many points at once is random search. So past its start-up cells it waits for
    half of those to end, and then keeps at most `parallel` trials running.
    """
    states = [cell.state(live) for cell in cells]
    waiting = [cell for cell in cells if states[cell.index] == "waiting"]
    if study.settings.sampler != "tpe":
        return waiting
    free = [cell for cell in waiting if cell.index < STARTUP_TRIALS or cell.attempts]
    if states.count("done") + states.count("failed") < STARTUP_TRIALS // 2:
        return free
    room = max(0, parallel - states.count("running") - len(free))
    return free + [cell for cell in waiting if cell not in free][:room]


def share(costs: Mapping[int, float], parts: int) -> list[int]:
    """The costliest cells that make up about one of `parts` equal shares; at least one cell.

    Taking them in order of cost keeps cells of one size together, which engines train fastest.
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


def idle_workers(connection: Connection, uuid: str, but: str) -> list[Presence]:
    """The live workers, but for one, that were asked to run a study and hold no cell."""
    others = [w for w in live_workers(connection).values() if uuid in w.studies and w.id != but]
    busy = running_values(connection, "worker") if others else set()
    return [worker for worker in others if worker.id not in busy]


def should_hand_over(
    connection: Connection, me: Presence, uuid: str, parallel: int, *, cheap_to_restart: bool
) -> bool:
    """Whether an idle worker has nothing to start, and `me` holds the most that it could take.

    A worker that cannot see this one's checkpoints counts only while `cheap_to_restart`.
    """
    for idle in idle_workers(connection, uuid, but=me.id):
        if cheap_to_restart or idle.home == me.home:
            survey = Survey.take(connection, idle.studies)
            if not survey.open_to(idle.id, parallel) and survey.costliest_holder() == me.id:
                return True
    return False


@dataclass(frozen=True)
class Survey:
    """Some studies, their cells and the live workers, at one moment."""

    studies: list[Study]
    cells: dict[int, list[Cell]]
    workers: dict[str, Presence]

    @classmethod
    def take(cls, connection: Connection, uuids: Collection[str]) -> "Survey":
        studies = read_by_uuid(connection, uuids)
        return cls(studies, read_cells(connection, studies), live_workers(connection))

    def open_to(self, worker: str, parallel: int) -> list[Study]:
        """The studies with work for a worker that holds nothing; first those that nobody holds."""
        # A trial still in this worker's name is one that it has lost track of.
        others = self.workers.keys() - {worker}
        found = [s for s in self.studies if startable(s, self.cells[s.id], others, parallel)]
        return sorted(found, key=lambda study: bool(self._running(study)))

    def is_settled(self) -> bool:
        """Whether every cell has its result or has failed for good."""
        every = (cell for cells in self.cells.values() for cell in cells)
        return all(cell.state(self.workers) in ("done", "failed") for cell in every)

    def costliest_holder(self) -> str | None:
        """Of the workers that hold more than one cell, the one whose cells cost the most."""
        held = defaultdict(list)
        for study in self.studies:
            for cell in self._running(study):
                held[cell.latest("worker")].append(cell.latest("cost"))
        totals = {worker: sum(costs) for worker, costs in held.items() if len(costs) > 1}
        return max(sorted(totals), key=totals.__getitem__, default=None)

    def _running(self, study: Study) -> list[Cell]:
        return [cell for cell in self.cells[study.id] if cell.state(self.workers) == "running"]
