"""One study's sampler and pruner, whichever they are, behind one interface."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import optuna
from optuna.exceptions import ExperimentalWarning
from pydantic import ValidationError

from nlitune.errors import NlituneError
from nlitune.search.distributions import distributions_of, fitted
from nlitune.search.history import Observation
from nlitune.search.in_memory import InMemoryStudy
from nlitune.search.objects import SearchObjects
from nlitune.search.pruners import Pruner, Scoreboard
from nlitune.search.samplers import STARTUP_TRIALS, Proposal, draw, grid_proposals
from nlitune.specs.spec import Parameters, complaint
from nlitune.specs.study import PRUNERS, SAMPLERS, StudySpec
from nlitune.storage.optuna_tables import Attributes

_BY_NAME: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    "gp": optuna.samplers.GPSampler,
    "cmaes": optuna.samplers.CmaEsSampler,
    "qmc": lambda seed: optuna.samplers.QMCSampler(scramble=True, seed=seed),
}


class Search:
    def __init__(self, spec: StudySpec, objects: SearchObjects) -> None:
        self.spec = spec
        self.distributions = distributions_of(spec.space, on_grid=spec.sampler == "grid")
        self.grid = grid_proposals(spec) if spec.sampler == "grid" else []
        self._history: list[Observation] = []

        base = spec.base
        horizon = base.evaluations * (base.max_epochs or max(base.patience, base.min_epochs))
        self._rule = Pruner.for_horizon(spec.pruner, horizon) if spec.pruner in PRUNERS else None
        self._board = Scoreboard()

        self._sampler = None if spec.sampler in SAMPLERS else objects.sampler
        if spec.sampler in _BY_NAME:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                self._sampler = _BY_NAME[spec.sampler](seed=spec.base.seed % 2**32)
        pruner = None if self._rule else objects.pruner
        self._in_memory = InMemoryStudy(spec, self.distributions, self._sampler, pruner)
        self._uses_objects = self._sampler is not None or pruner is not None

    @property
    def follows_results(self) -> bool:
        """Whether it has to `learn` of the other cells as they go."""
        return self._uses_objects or self.spec.pruner != "none"

    @property
    def known_steps(self) -> Mapping[int, int] | None:
        """How much of each cell's curve the pruner has; None if there is no pruner."""
        if self.spec.pruner == "none":
            return None
        return self._board.lengths() if self._rule else self._in_memory.steps

    def take_stop_request(self) -> bool:
        """Whether the sampler has called `study.stop()`, as one does that has tried everything."""
        asked, self._in_memory.study.stop_requested = self._in_memory.study.stop_requested, False
        return asked

    def learn(self, history: Sequence[Observation]) -> None:
        self._history = list(history)
        if self._uses_objects:
            self._in_memory.catch_up(history)
        for seen in history if self._rule else ():
            for step, value in seen.new_steps:
                self._board.record(seen.cell, step, self.spec.objective.cost(value))
        self._board.end(seen.cell for seen in history if seen.state != "RUNNING")

    @property
    def may_constrain(self) -> bool:
        """Only a sampler that the user made can have constraints."""
        return self.spec.sampler not in SAMPLERS

    def constraints_on(self, result: Observation) -> dict[str, float]:
        """By name. A trial is feasible if none is above 0."""
        return self._in_memory.conclude(result)

    def check_enqueued(self, given: Mapping[str, object]) -> Parameters:
        """The values of an enqueued trial, or an error that says why it cannot run."""
        point = fitted(self.distributions, given)
        if self.grid:
            lists = self.spec.space.grid()
            point = {name: values[0] for name, values in lists.items() if len(values) == 1} | point
            if missing := sorted(lists.keys() - point.keys()):
                raise NlituneError(f"a grid has no sampler to choose {', '.join(missing)}.")
        try:
            self.spec.config(next(iter(self.spec.space.probes()), {}) | point)
        except ValidationError as error:
            raise NlituneError(complaint(error)[1]) from None
        return point

    def marks(self, point: Parameters) -> Attributes:
        """The system attributes by which `GridSampler` knows a point of its own."""
        return next((cell.marks for cell in self.grid if cell.parameters == point), {})

    def propose(self, cell: int, enqueued: Parameters | None) -> Proposal:
        if self.grid:
            return self.grid[cell] if enqueued is None else Proposal(enqueued, enqueued=enqueued)
        if enqueued is None and cell < len(self.spec.first_points):
            enqueued = self.spec.first_points[cell]
        if self._sampler is not None:
            return self._in_memory.ask(cell, enqueued)
        proposal = draw(self.spec, self.distributions, cell, self._history, enqueued)
        self._history.append(Observation(cell, proposal.parameters))
        return proposal

    def report(self, values: Mapping[int, tuple[int, float]]) -> set[int]:
        """Take a cohort's last (step, objective) by cell. Returns the cells to prune."""
        if not self._rule:
            return {cell for cell, last in values.items() if self._in_memory.report(cell, *last)}
        if self._rule.name == "none":
            return set()
        for cell, (step, value) in values.items():
            self._board.record(cell, step, self.spec.objective.cost(value))
        return {c for c, last in values.items() if self._rule.should_prune(self._board, c, last[0])}


def room_for_new_cells(
    spec: StudySpec, unstarted: Sequence[int], running: int, ended: int, parallel: int
) -> int:
    """How many of the unstarted cells may start now.

    A sampler that is asked for many points at once is random search, and Optuna's pruners compare
    a trial with finished ones. So under either, at most `parallel` trials run at a time.
    """
    if spec.sampler in ("grid", "random") and not spec.needs_python:
        return len(unstarted)
    if spec.sampler != "tpe" or spec.needs_python:
        return max(0, parallel - running)
    # TPE's start-up cells run together, and it waits for half of them to end.
    startup = sum(cell < STARTUP_TRIALS for cell in unstarted)
    return startup if ended < STARTUP_TRIALS // 2 else max(startup, parallel - running)
