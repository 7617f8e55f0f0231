"""Pruning rules that work while the trials run together.

Optuna's median pruner compares a trial with finished ones only, so it would prune nothing in a
cohort. These rules compare cells, running or finished, and read one number from each.
"""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

LEAST_FOR_MEDIAN = 4
REDUCTION = 3
BRACKETS = 3


class Scoreboard:
    """Each cell's lowest cost up to each step. A cost is the objective, with lower as better."""

    def __init__(self) -> None:
        self._lowest: dict[int, list[float]] = {}
        self._ended: set[int] = set()
        self._medians: dict[int, float] = {}  # by step, until the board changes

    def record(self, cell: int, step: int, cost: float) -> None:
        """Add a cell's next step. One already known, as after a takeover, is passed over."""
        curve = self._lowest.setdefault(cell, [])
        if step == len(curve) + 1:
            self._medians.clear()
            cost = cost if math.isfinite(cost) else math.inf
            curve.append(min(cost, curve[-1]) if curve else cost)

    def set_curve(self, cell: int, lowest: list[float]) -> None:
        """Give a cell's standings whole, for a replay. No rule reads past the step at hand."""
        self._lowest[cell] = lowest
        self._medians.clear()

    def end(self, cells: Iterable[int]) -> None:
        """Note that these cells will train no further."""
        self._ended.update(cells)
        self._medians.clear()

    def lengths(self) -> dict[int, int]:
        return {cell: len(curve) for cell, curve in self._lowest.items()}

    def reached(self, step: int) -> dict[int, float]:
        """The standing at `step` of the cells that got that far."""
        curves = self._lowest.items()
        return {cell: curve[step - 1] for cell, curve in curves if len(curve) >= step}

    def is_worse_than_median(self, cell: int, step: int) -> bool:
        if step not in self._medians:
            # Ended cells keep their vote. Without it, every step would halve the survivors again.
            final = {each: self._lowest[each][-1] for each in self._ended if self._lowest.get(each)}
            field = (final | self.reached(step)).values()
            is_enough = len(field) >= LEAST_FOR_MEDIAN
            self._medians[step] = statistics.median(field) if is_enough else math.inf
        return self._lowest[cell][step - 1] > self._medians[step]


@dataclass(frozen=True)
class Pruner:
    """One of `none`, `median`, `halving` and `hyperband`, silent before step `warm_up`."""

    name: str
    warm_up: int

    @classmethod
    def for_horizon(cls, name: str, steps: int) -> "Pruner":
        """The pruner for trials that run about `steps` steps: it waits a quarter, 5 at most."""
        return cls(name, min(5, max(1, steps // 4)))

    def should_prune(self, board: Scoreboard, cell: int, step: int) -> bool:
        """Whether `cell` stops here. Record the step of the whole cohort before asking."""
        if self.name == "none" or step < self.warm_up:
            return False
        if self.name == "median":
            return board.is_worse_than_median(cell, step)
        brackets = BRACKETS if self.name == "hyperband" else 1
        return _loses_rung(board, cell, step, self.warm_up, brackets)


def _loses_rung(board: Scoreboard, cell: int, step: int, warm_up: int, brackets: int) -> bool:
    """Asynchronous successive halving (Li et al. 2020), in brackets that start ever later."""
    bracket = cell % brackets
    rung = warm_up * REDUCTION**bracket
    while rung < step:
        rung *= REDUCTION
    if rung != step:
        return False
    field = board.reached(step)
    rivals = sorted(cost for rival, cost in field.items() if rival % brackets == bracket)
    return field[cell] > rivals[max(1, len(rivals) // REDUCTION) - 1]
