"""The parameters of each cell: from Optuna's grid, TPE or random sampler."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from nlitune.specs.axes import THESIS_AXES
from nlitune.specs.spaces import Range
from nlitune.specs.spec import Parameters, Value
from nlitune.specs.study import StudySpec
from nlitune.storage.optuna_tables import Attributes, grid_cells

STARTUP_TRIALS = 10
"""TPE's first cells are drawn at random."""


@dataclass(frozen=True)
class Observation:
    """A point that has been or is being tried."""

    parameters: Parameters
    state: str = "RUNNING"
    dev_loss: float | None = None
    epochs: int = 0


@dataclass(frozen=True)
class Proposal:
    parameters: Parameters
    sampled_from: int = 0  # how many results the sampler had seen
    marks: Attributes = field(default_factory=dict)  # the system attributes of a grid's trial


class Sampler:
    """Proposes a study's points. A proposal depends only on its cell and, for TPE, the history."""

    def __init__(self, settings: StudySpec) -> None:
        self.name = settings.sampler
        self._seed = settings.seed
        self._grid = grid_cells(settings.space.grid()) if self.name == "grid" else []
        self.distributions = {
            name: _distribution(name, axis, on_grid=self.name == "grid")
            for name, axis in settings.space.axes.items()
        }

    @property
    def grid(self) -> list[Parameters]:
        """Each cell's parameters; empty unless the sampler is the grid."""
        return [point for point, _ in self._grid]

    def learns_at(self, cell: int) -> bool:
        """Whether this cell's proposal depends on earlier results."""
        return self.name == "tpe" and cell >= STARTUP_TRIALS

    def propose(self, cell: int, history: Sequence[Observation]) -> Proposal:
        if self.name == "grid":
            point, marks = self._grid[cell]
            return Proposal(point, marks=marks)
        seed = int(np.random.SeedSequence([self._seed, cell]).generate_state(1)[0])
        results = sum(seen.state != "RUNNING" for seen in history) if self.learns_at(cell) else 0
        # The sampler runs on a copy in memory, so that the claim and its trial are one commit.
        with quiet_optuna():
            if results:
                # The constant liar steers away from the points that are still running.
                tpe = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, seed=seed)
                study = optuna.create_study(sampler=tpe)
                study.add_trials([self._frozen(seen) for seen in history])
            else:
                study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            return Proposal(study.ask(self.distributions).params, results)

    def _frozen(self, seen: Observation) -> FrozenTrial:
        return optuna.trial.create_trial(
            state=TrialState[seen.state],
            value=seen.dev_loss,
            params=seen.parameters,
            distributions=self.distributions,
            intermediate_values={} if seen.dev_loss is None else {seen.epochs: seen.dev_loss},
        )


def _distribution(name: str, axis: tuple[Value, ...] | Range, *, on_grid: bool) -> BaseDistribution:
    if isinstance(axis, Range):
        if axis.is_whole:
            return IntDistribution(int(axis.low), int(axis.high), axis.log, int(axis.step or 1))
        return FloatDistribution(axis.low, axis.high, axis.log, axis.step)
    # A grid's numbers are declared as ranges too: the dashboard sorts choices as text.
    if isinstance(axis[0], bool | str) or not (on_grid or name in THESIS_AXES):
        return CategoricalDistribution(axis)
    numbers: Any = axis
    low, high = numbers[0], numbers[-1]
    log = low > 0 and (name in THESIS_AXES or high >= 10 * low)
    kind = IntDistribution if isinstance(low, int) else FloatDistribution
    return kind(low, high, log=log)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Keep Optuna from announcing each study and trial that is made in memory."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
