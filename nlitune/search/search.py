"""One study's sampler and pruner, whichever they are, behind one interface."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import optuna
from optuna.exceptions import ExperimentalWarning

from nlitune.errors import NlituneError
from nlitune.search.distributions import distributions_of, fitted
from nlitune.search.history import Observation
from nlitune.search.mirror import Mirror
from nlitune.search.objects import SearchObjects
from nlitune.search.pruners import Pruner, Scoreboard
from nlitune.search.samplers import STARTUP_TRIALS, Proposal, draw, grid_proposals
from nlitune.specs.spec import Parameters
from nlitune.specs.study import StudySpec
from nlitune.specs.suffixes import PRUNERS, SAMPLERS
from nlitune.storage.optuna_tables import Attributes

_BY_NAME: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    "gp": optuna.samplers.GPSampler,
    "cmaes": optuna.samplers.CmaEsSampler,
    "qmc": lambda seed: optuna.samplers.QMCSampler(scramble=True, seed=seed),
}


class Search:
    def __init__(self, spec: StudySpec, objects: SearchObjects) -> None:
        self._spec = spec
        self.distributions = distributions_of(spec.space, on_grid=spec.sampler == "grid")
        self.grid = grid_proposals(spec) if spec.sampler == "grid" else []
        self._history: list[Observation] = []

        protocol = spec.protocol.in_evaluations()
        horizon = protocol.max_epochs or max(protocol.patience, protocol.min_epochs)
        self._rule = Pruner.for_horizon(spec.pruner, horizon) if spec.pruner in PRUNERS else None
        self._board = Scoreboard()

        self._sampler = None if spec.sampler in SAMPLERS else objects.sampler
        if spec.sampler in _BY_NAME:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                self._sampler = _BY_NAME[spec.sampler](seed=spec.seed % 2**32)
        pruner = None if self._rule else objects.pruner
        self._mirror = Mirror(spec.name, self.distributions, self._sampler, pruner)
        self._is_mirrored = self._sampler is not None or pruner is not None

    @property
    def follows_results(self) -> bool:
        """Whether it has to `learn` of the other cells as they go."""
        return self._is_mirrored or self._spec.pruner != "none"

    @property
    def known_epochs(self) -> Mapping[int, int] | None:
        """How much of each cell's curve the pruner has; None if there is no pruner."""
        if self._spec.pruner == "none":
            return None
        return self._board.lengths() if self._rule else self._mirror.epochs

    def take_stop_request(self) -> bool:
        """Whether the sampler has called `study.stop()`, as one does that has tried everything."""
        asked, self._mirror.study.stop_requested = self._mirror.study.stop_requested, False
        return asked

    def learn(self, history: Sequence[Observation]) -> None:
        self._history = list(history)
        if self._is_mirrored:
            self._mirror.catch_up(history)
        for seen in history if self._rule else ():
            for epoch, loss in enumerate(seen.new_losses, seen.epochs - len(seen.new_losses) + 1):
                self._board.record(seen.cell, epoch, loss)
        self._board.end(seen.cell for seen in history if seen.state != "RUNNING")

    def check_enqueued(self, given: Mapping[str, object]) -> Parameters:
        """The values of an enqueued trial, or an error that says why it cannot run."""
        point = fitted(self.distributions, given)
        if self.grid:
            lists = self._spec.space.grid()
            point = {name: values[0] for name, values in lists.items() if len(values) == 1} | point
            if missing := sorted(lists.keys() - point.keys()):
                raise NlituneError(f"a grid has no sampler to choose {', '.join(missing)}.")
        return point

    def marks(self, point: Parameters) -> Attributes:
        """The system attributes by which `GridSampler` knows a point of its own."""
        return next((cell.marks for cell in self.grid if cell.parameters == point), {})

    def propose(self, cell: int, enqueued: Parameters | None) -> Proposal:
        if self.grid:
            return self.grid[cell] if enqueued is None else Proposal(enqueued, enqueued=enqueued)
        if enqueued is None and cell < len(self._spec.first_points):
            enqueued = self._spec.first_points[cell]
        if self._sampler is not None:
            return self._mirror.ask(cell, enqueued)
        proposal = draw(self._spec, self.distributions, cell, self._history, enqueued)
        self._history.append(Observation(cell, proposal.parameters))
        return proposal

    def report(self, losses: Mapping[int, tuple[int, float]]) -> set[int]:
        """Take a cohort's last (epoch, dev loss) by cell. Returns the cells to prune."""
        if not self._rule:
            return {cell for cell, last in losses.items() if self._mirror.report(cell, *last)}
        if self._rule.name == "none":
            return set()
        for cell, last in losses.items():
            self._board.record(cell, *last)
        return {c for c, last in losses.items() if self._rule.should_prune(self._board, c, last[0])}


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
