"""The samplers that keep no state: the grid, TPE and random search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from nlitune.search.distributions import Distributions, holding
from nlitune.search.history import Observation
from nlitune.specs.spec import Parameters
from nlitune.specs.study import StudySpec
from nlitune.storage.optuna_tables import Attributes, grid_cells

STARTUP_TRIALS = 10
"""TPE's first cells are drawn at random."""


@dataclass(frozen=True)
class Proposal:
    parameters: Parameters
    sampled_from: int = 0  # how many results the sampler had seen
    enqueued: Parameters | None = None
    marks: Attributes = field(default_factory=dict)  # the system attributes of a grid's trial


def grid_proposals(spec: StudySpec) -> list[Proposal]:
    """Each cell of the grid, in `GridSampler`'s order or else in a warm start's."""
    cells = [Proposal(point, marks=marks) for point, marks in grid_cells(spec.space.grid())]
    places = {_hashable(point): place for place, point in enumerate(spec.first_points)}
    return sorted(cells, key=lambda cell: places.get(_hashable(cell.parameters), len(places)))


def draw(
    spec: StudySpec,
    distributions: Distributions,
    cell: int,
    history: Sequence[Observation],
    fixed: Parameters | None = None,
) -> Proposal:
    """A cell's point under TPE or random search. It depends on nothing but these arguments."""
    seed = int(np.random.SeedSequence([spec.base.seed, cell]).generate_state(1)[0])
    history = [seen for seen in history if seen.state != "FAIL"]
    learns = spec.sampler == "tpe" and cell >= STARTUP_TRIALS
    results = sum(seen.state != "RUNNING" for seen in history) if learns else 0
    with quiet_optuna():
        if results:
            # The constant liar steers away from the points that are still running.
            tpe = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, seed=seed)
            study = optuna.create_study(sampler=tpe, direction=spec.objective.direction)
            study.add_trials([_frozen(seen, distributions) for seen in history])
        else:
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        return Proposal(study.ask(dict(distributions)).params | (fixed or {}), results, fixed)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Keep Optuna from announcing each study and trial that is made in memory."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _frozen(seen: Observation, distributions: Distributions) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=TrialState[seen.state],
        value=seen.value,
        params=seen.parameters,
        distributions=dict(holding(distributions, seen.parameters)),
        intermediate_values={} if seen.value is None else {seen.steps: seen.value},
    )


def _hashable(point: Parameters) -> frozenset[object]:
    return frozenset(point.items())
