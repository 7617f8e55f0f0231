"""Each study's state, and how far it has got. `status` and every page take both from here."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

from nlitune import phrases
from nlitune.metrics import Metric
from nlitune.results import learning
from nlitune.results.ranking import best
from nlitune.results.rows import TrialRow
from nlitune.specs.axes import by_thesis_order
from nlitune.specs.protocols import TrainingKeys
from nlitune.specs.study import ENCODER
from nlitune.storage.cells import CellState, is_complete
from nlitune.storage.leases import Worker
from nlitune.storage.studies import Study
from nlitune.storage.url import FROM_VARIABLE

StudyState = Literal["running", "stalled", "failed", "stopped", "done", "queued"]
"""In the order in which the live page lists them."""


def epochs_left(row: TrialRow, keys: TrainingKeys) -> float:
    """The fewest that a cell has yet to train under some keys."""
    waits_until = row.best_epoch + keys.patience if keys.stop == "patience" else 0
    last = max(keys.least_epochs, waits_until, row.epochs + 1 / keys.evaluations)
    return max(0, min(last, keys.max_epochs or last) - row.epochs)


@dataclass(frozen=True)
class StudyStatus:
    study: Study
    cells: list[TrialRow]
    crew: Sequence[Worker] = ()  # those that were asked to run it, the last heard from first
    options: Sequence[str] = ()  # quoted; by them a command finds this database and configuration
    guess: float | None = None  # of `work_left`, from a like study, until this one is timed

    @cached_property
    def is_complete(self) -> bool:
        """Whether it has a winner, and nothing left to do."""
        return is_complete(self.study, [row.cell for row in self.cells])

    @cached_property
    def state(self) -> StudyState:
        if self.counts["running"]:
            return "running"
        if not self.counts["waiting"]:
            return "done" if self.is_complete else "failed"
        if any(worker.is_live for worker in self.crew):
            return "queued"
        if last := self._last_worker:
            return "stalled" if last.state == "died" else "stopped"
        return "stalled" if self._deserters else "stopped"

    @property
    def _deserters(self) -> set[str]:
        """The workers that went away without releasing a cell."""
        return {row.cell.holder for row in self.cells if row.cell.holder and row.state == "waiting"}

    @property
    def _last_worker(self) -> Worker | None:
        """One that died while it held a cell, or else the one that was last heard from."""
        holders = self._deserters
        dead = [each for each in self.crew if each.state == "died" and each.lease.id in holders]
        return next(iter([*dead, *self.crew]), None)

    @property
    def reason(self) -> str:
        """Why it is in its state; empty where that needs no words."""
        if self._can_go_on and self.study.spec.needs_python:
            retry = ", with retry_failed=True" if self.state == "failed" else ""
            return f"{self._cause} To go on, make the same call of nlitune.optimize again{retry}."
        if self._can_go_on and FROM_VARIABLE in self.options:
            return f"{self._cause} Set $NLITUNE_STORAGE to the database's URL, with its password."
        return self._cause

    @property
    def _can_go_on(self) -> bool:
        if self.state == "failed":
            return self.counts["failed"] > 0
        return self.state in ("stalled", "stopped")

    @property
    def _cause(self) -> str:
        last = self._last_worker
        match self.state:
            case "running" if silent := self._silent:
                return f"{_named(silent)} has missed a renewal of its lease, and may be dead."
            case "queued":
                return "It waits for a worker that is busy or still starting."
            case "stalled" if last:
                return f"{_named(last)} died. {last.cause}"
            case "stalled":
                return "Its workers died."
            case "stopped" if last:
                return f"{_named(last)} was stopped, or had ended."
            case "stopped":
                return "No worker is on it."
            case "failed" if errors := [c.get("error") for c in self.cells if c.state == "failed"]:
                return f"{phrases.count(len(errors), 'cell')} failed: {errors[0]}".rstrip(".") + "."
            case "failed":
                return "No cell has a score: each diverged at once. Try lower learning rates."
        return ""

    @property
    def command(self) -> str:
        """The command that goes on with it; empty if it needs none, or none would help."""
        return _command([self]) if self._can_go_on and not self.study.spec.needs_python else ""

    @cached_property
    def counts(self) -> Counter[CellState]:
        """How many cells are done, running, waiting and failed."""
        return Counter(cell.state for cell in self.cells)

    @property
    def pruned(self) -> int:
        """How many of the cells that are done were pruned."""
        return sum(cell.stop_reason == "pruned" for cell in self.cells)

    @property
    def tally(self) -> str:
        """`12 of 20 done (5 pruned), 4 running, 1 failed`."""
        pruned = f" ({self.pruned} pruned)" if self.pruned else ""
        rest = [f"{n} {state}" for state in ("running", "failed") if (n := self.counts[state])]
        return ", ".join([f"{self.counts['done']} of {len(self.cells)} done{pruned}", *rest])

    @property
    def metric(self) -> Metric:
        return self.study.spec.objective

    @cached_property
    def best(self) -> TrialRow | None:
        """The best cell so far, finished or not."""
        return best(self.cells)

    @property
    def warning(self) -> str:
        """That its best cell has learnt nothing, if so. A confirmation has no winner to judge."""
        if self.best is None or self.study.spec.confirms:
            return ""
        return learning.warning("The winner" if self.is_complete else "The best so far", self.best)

    @cached_property
    def workers(self) -> set[str | None]:
        return {cell.get("worker") for cell in self.cells if cell.state == "running"}

    @cached_property
    def varied(self) -> list[str]:
        """The parameters that its space does not fix, encoder, learning rate and size first."""
        axes = self.study.spec.space.axes
        fixed = {name for name, axis in axes.items() if isinstance(axis, tuple) and len(axis) == 1}
        return sorted(
            axes.keys() - fixed, key=lambda name: (name != ENCODER, by_thesis_order(name))
        )

    @property
    def epoch(self) -> float:
        """The epochs that its furthest running cell has finished."""
        return max((cell.epochs for cell in self.cells if cell.state == "running"), default=0)

    @cached_property
    def pace(self) -> dict[int, float]:
        """The seconds that an epoch takes, for each cell that has had one."""
        return {
            row.cell.index: row.get("pace") or row.get("seconds", 0) / row.epochs
            for row in self.cells
            if row.get("pace") or row.epochs >= 1
        }

    @cached_property
    def pace_per_pair(self) -> float:
        return fmean(self.pace.values()) / self.study.record.pairs["train"]

    @cached_property
    def work_left(self) -> float | None:
        """The seconds that one worker needs if no score improves again and nothing is pruned.

        It is `guess` until an epoch has been timed.
        """
        pace = self.pace
        if not pace and self.epochs_left:
            return self.guess
        usual = sum(pace.values()) / max(1, len(pace))
        return sum(pace.get(cell, usual) * epochs for cell, epochs in self.epochs_left.items())

    @cached_property
    def epochs_left(self) -> dict[int, float]:
        """The fewest epochs that each unfinished cell has yet to train."""
        spec = self.study.spec
        # A cell that has not started has no parameters yet, and they may set its length.
        lengths = map(spec.training_keys, spec.space.probes() or [{}])
        shortest = min(lengths, key=lambda keys: keys.least_epochs)
        return {
            row.cell.index: epochs_left(
                row, spec.training_keys(row.parameters) if row.parameters else shortest
            )
            for row in self.cells
            if row.state in ("running", "waiting")
        }

    @property
    def fraction_done(self) -> float:
        """The mean over its cells, where an unfinished one counts by its share of its epochs."""
        left = self.epochs_left
        epochs = {row.cell.index: row.epochs for row in self.cells}
        done = sum(n / (n + left[cell]) if left.get(cell) else 1 for cell, n in epochs.items())
        return done / max(1, len(self.cells))

    @property
    def seconds_left(self) -> float | None:
        """`work_left`, shared among its workers. None while they are dead or silent."""
        if self.work_left is None or self.state == "stalled" or self._silent:
            return None
        return self.work_left / max(1, len(self.workers))

    @property
    def _silent(self) -> Worker | None:
        """A worker that holds cells of it and has missed a renewal of its lease."""
        silent = (each for each in self.crew if each.state == "silent")
        return next((each for each in silent if each.lease.id in self.workers), None)


@dataclass(frozen=True)
class Trouble:
    """Studies that are in one state for one reason, with one command that goes on with them all."""

    state: StudyState
    reason: str
    studies: list[StudyStatus]

    @property
    def command(self) -> str:
        return self.studies[0].command and _command(self.studies)


@dataclass(frozen=True)
class Status:
    studies: list[StudyStatus]
    workers: list[Worker]  # the live ones that were asked to run any of the studies

    @property
    def states(self) -> Counter[StudyState]:
        return Counter(study.state for study in self.studies)

    @property
    def counts(self) -> Counter[CellState]:
        """How many cells are in each state, over all studies."""
        return Counter(cell.state for study in self.studies for cell in study.cells)

    @property
    def troubles(self) -> list[Trouble]:
        alike = defaultdict(list)
        for study in self.studies:
            if study.reason and study.state != "queued":
                alike[study.state, study.reason].append(study)
        return [Trouble(*key, studies) for key, studies in alike.items()]

    @property
    def dead_workers(self) -> list[Worker]:
        """Those whose death has left a study stalled."""
        crews = (study.crew for study in self.studies if study.state == "stalled")
        dead = {each.lease.id: each for crew in crews for each in crew if each.state == "died"}
        return list(dead.values())

    @property
    def seconds_left(self) -> float | None:
        """What the live workers need for their studies that have been timed; None if none has."""
        active = [study for study in self.studies if study.state in ("running", "queued")]
        work = [study.work_left or 0 for study in active if study.seconds_left is not None]
        # A GPU's worker trains several studies side by side, each at the pace that was timed.
        at_once = sum(len(self.held_by(each)) or 1 for each in self.workers if each.state == "live")
        return sum(work) / at_once if work and at_once else None

    def held_by(self, worker: Worker) -> list[StudyStatus]:
        """The studies of which a worker is training cells."""
        return [study for study in self.studies if worker.lease.id in study.workers]


def _command(studies: Sequence[StudyStatus]) -> str:
    names = [word for each in studies for word in ("--study", each.study.name)]
    retry = ["--retry-failed"] if studies[0].state == "failed" else []
    return " ".join([shlex.join(["nlitune", "optimize", *names, *retry]), *studies[0].options])


def _named(worker: Worker) -> str:
    return f"The worker on {worker.lease.host} (process {worker.lease.pid})"
