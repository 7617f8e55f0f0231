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
    """Each cell's lowest dev loss up to each epoch."""

    def __init__(self) -> None:
        self._lowest: dict[int, list[float]] = {}
        self._ended: set[int] = set()
        self._medians: dict[int, float] = {}  # by epoch, until the board changes

    def record(self, cell: int, epoch: int, dev_loss: float) -> None:
        """Add a cell's next epoch. One already known, as after a takeover, is passed over."""
        curve = self._lowest.setdefault(cell, [])
        if epoch == len(curve) + 1:
            self._medians.clear()
            loss = dev_loss if math.isfinite(dev_loss) else math.inf
            curve.append(min(loss, curve[-1]) if curve else loss)

    def set_curve(self, cell: int, lowest: list[float]) -> None:
        """Give a cell's standings whole, for a replay. No rule reads past the epoch at hand."""
        self._lowest[cell] = lowest
        self._medians.clear()

    def end(self, cells: Iterable[int]) -> None:
        """Note that these cells will train no further."""
        self._ended.update(cells)
        self._medians.clear()

    def lengths(self) -> dict[int, int]:
        return {cell: len(curve) for cell, curve in self._lowest.items()}

    def reached(self, epoch: int) -> dict[int, float]:
        """The standing at `epoch` of the cells that got that far."""
        curves = self._lowest.items()
        return {cell: curve[epoch - 1] for cell, curve in curves if len(curve) >= epoch}

    def is_worse_than_median(self, cell: int, epoch: int) -> bool:
        if epoch not in self._medians:
            # Ended cells keep their vote. Without it, every epoch would halve the survivors again.
            final = {each: self._lowest[each][-1] for each in self._ended if self._lowest.get(each)}
            field = (final | self.reached(epoch)).values()
            is_enough = len(field) >= LEAST_FOR_MEDIAN
            self._medians[epoch] = statistics.median(field) if is_enough else math.inf
        return self._lowest[cell][epoch - 1] > self._medians[epoch]


@dataclass(frozen=True)
class Pruner:
    """One of `none`, `median`, `halving` and `hyperband`, silent before epoch `warm_up`."""

    name: str
    warm_up: int

    @classmethod
    def for_horizon(cls, name: str, epochs: int) -> "Pruner":
        """The pruner for trials that run about `epochs` epochs: it waits a quarter, 5 at most."""
        return cls(name, min(5, max(1, epochs // 4)))

    def should_prune(self, board: Scoreboard, cell: int, epoch: int) -> bool:
        """Whether `cell` stops here. Record the epoch of the whole cohort before asking."""
        if self.name == "none" or epoch < self.warm_up:
            return False
        if self.name == "median":
            return board.is_worse_than_median(cell, epoch)
        brackets = BRACKETS if self.name == "hyperband" else 1
        return _loses_rung(board, cell, epoch, self.warm_up, brackets)


def _loses_rung(board: Scoreboard, cell: int, epoch: int, warm_up: int, brackets: int) -> bool:
    """Asynchronous successive halving (Li et al. 2020), in brackets that start ever later."""
    bracket = cell % brackets
    rung = warm_up * REDUCTION**bracket
    while rung < epoch:
        rung *= REDUCTION
    if rung != epoch:
        return False
    field = board.reached(epoch)
    rivals = sorted(loss for rival, loss in field.items() if rival % brackets == bracket)
    return field[cell] > rivals[max(1, len(rivals) // REDUCTION) - 1]
