"""Search strategies replayed over a grid's stored curves, with no training."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from nlitune.analysis.curves import Floats
from nlitune.analysis.points import levels, numeric
from nlitune.search.pruners import REDUCTION, Pruner, Scoreboard
from nlitune.search.samplers import STARTUP_TRIALS, quiet_optuna

EVERY_EPOCH_UNTIL = 30

Visit = tuple[int, int]
"""A cell, and the epochs that it was given."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A study's complete cells: their varying parameters and their `Curve.lowest`."""

    parameters: pd.DataFrame
    lowest: list[Floats]
    horizon: int  # about how long a trial runs, which sets a pruner's warm-up

    @property
    def best(self) -> float:
        return min(curve[-1] for curve in self.lowest)

    @cached_property
    def positions(self) -> tuple[dict[str, BaseDistribution], np.ndarray, list[bool]]:
        """The space of positions, each cell's place in it, and which parameters are on a scale."""
        space: dict[str, BaseDistribution] = {}
        columns, scales = [], numeric(self.parameters)
        for name, values in self.parameters.items():
            place = {level: index for index, level in enumerate(levels(values))}
            columns.append([place.get(value, 0) for value in values])
            space[name] = (
                IntDistribution(0, len(place) - 1)
                if name in scales
                else CategoricalDistribution(range(len(place)))
            )
        return space, np.array(columns).T, [name in scales for name in space]

    def progress(self, visits: list[Visit], *, together: bool = False) -> Floats:
        """The lowest cost seen after each epoch that the visits spent."""
        costs = np.concatenate([self.lowest[cell][:epochs] for cell, epochs in visits])
        if together:
            steps = np.concatenate([np.arange(epochs) for _, epochs in visits])
            costs = costs[np.argsort(steps, kind="stable")]
        return np.minimum.accumulate(costs)


class Replay:
    """Runs cohorts of cells under one of the workers' own pruning rules."""

    def __init__(self, grid: Grid, pruner: str) -> None:
        self._grid = grid
        self._pruner = Pruner.for_horizon(pruner, grid.horizon)
        self._board = Scoreboard()
        self.visits: list[Visit] = []

    def run(self, cohort: list[int]) -> None:
        """Train these cells side by side, each until it ends or is pruned."""
        # As in a real search, the rules know a trial by its position in the sampler's sequence.
        cells = dict(enumerate(cohort, len(self.visits)))
        epochs = {position: len(self._grid.lowest[cell]) for position, cell in cells.items()}
        if self._pruner.name != "none":
            for position, cell in cells.items():
                self._board.set_curve(position, self._grid.lowest[cell].tolist())
            self._prune(cells, epochs)
        self.visits += [(cell, epochs[position]) for position, cell in cells.items()]

    def _prune(self, cells: dict[int, int], epochs: dict[int, int]) -> None:
        """Lower each pruned trial's number of epochs."""
        board, live = self._board, list(epochs)
        for epoch in _asked_epochs(self._pruner, max(epochs.values())):
            board.end(position for position in live if epochs[position] <= epoch)
            for position in live:
                if epochs[position] > epoch and self._pruner.should_prune(board, position, epoch):
                    epochs[position] = epoch
                    board.set_curve(position, self._grid.lowest[cells[position]][:epoch].tolist())
                    board.end([position])
            if not (live := [position for position in live if epochs[position] > epoch]):
                return


def in_order(grid: Grid, order: list[int], pruner: str, *, together: bool = False) -> list[Visit]:
    """Every cell once: one after another, or as one cohort."""
    replay = Replay(grid, pruner)
    for cohort in [order] if together else [[cell] for cell in order]:
        replay.run(cohort)
    return replay.visits


def by_tpe(grid: Grid, order: list[int], pruner: str, seed: int) -> list[Visit]:
    """Ten cells from `order`, then TPE, until the best dev score is reached or no cell is left.

    TPE searches each parameter's positions on the grid. A proposal moves to the nearest cell
    not yet tried, since a second visit would teach it nothing.
    """
    space, positions, ordered = grid.positions
    replay, untried = Replay(grid, pruner), list(order)
    cost, best = math.inf, grid.best
    news: list[tuple[int, int, float]] = []  # what TPE has yet to hear; many replays never ask it
    with quiet_optuna():
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0)
        study = optuna.create_study(sampler=sampler)
        while untried and cost > best:
            choice = 0
            if len(replay.visits) >= STARTUP_TRIALS:
                study.add_trials(
                    optuna.trial.create_trial(
                        state=TrialState.PRUNED
                        if epochs < len(grid.lowest[cell])
                        else TrialState.COMPLETE,
                        value=value,
                        params=dict(zip(space, positions[cell].tolist(), strict=True)),
                        distributions=space,
                        intermediate_values={epochs: value},
                    )
                    for cell, epochs, value in news
                )
                news.clear()
                proposal = study.ask(space)
                study.tell(proposal, state=TrialState.FAIL)
                steps = np.abs(positions[untried] - [proposal.params[name] for name in space])
                choice = int((np.where(ordered, steps, steps > 0) ** 2).sum(axis=1).argmin())
            replay.run([untried.pop(choice)])
            cell, epochs = replay.visits[-1]
            cost = float(grid.lowest[cell][epochs - 1])
            news.append((cell, epochs, cost))
    return replay.visits


@cache
def _asked_epochs(pruner: Pruner, length: int) -> list[int]:
    """When a pruner is asked: at each rung; the median rule also early on, and then every 10%."""
    epochs = {pruner.warm_up * REDUCTION**rung for rung in range(length.bit_length())}
    epoch = 1
    while epoch < length and pruner.name == "median":
        epochs.add(epoch)
        epoch = epoch + 1 if epoch < EVERY_EPOCH_UNTIL else math.ceil(epoch * 1.1)
    return [*sorted(epoch for epoch in epochs if epoch < length), length]
