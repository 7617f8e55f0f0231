"""One trial in training: its curve, its best epoch, and when its protocol stops it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from nlitune.specs.protocols import Protocol
from nlitune.specs.spec import Parameters
from nlitune.training.engine import State, Weights
from nlitune.training.task import Task


class Epoch(NamedTuple):
    """One point of a curve."""

    train_loss: float
    dev_loss: float
    dev_accuracy: float

    @property
    def diverged(self) -> bool:
        return not (math.isfinite(self.train_loss) and math.isfinite(self.dev_loss))


@dataclass(eq=False)
class TrialProgress:
    """A trial at the end of an epoch. It never holds half of one, so it can always be saved."""

    key: int
    parameters: Parameters
    state: State
    curve: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0  # 0 until an epoch ends with finite losses
    best_weights: Weights = field(default_factory=dict)
    seconds: float = 0.0  # its share of its cohorts' time

    @classmethod
    def fresh(cls, task: Task, key: int, parameters: Parameters) -> "TrialProgress":
        return cls(key, parameters, State(dict(task.build(parameters).state_dict())))

    @property
    def epochs(self) -> int:
        return len(self.curve)

    @property
    def best(self) -> Epoch | None:
        return self.curve[self.best_epoch - 1] if self.best_epoch else None

    def record(self, epoch: Epoch, state: State, protocol: Protocol) -> None:
        """Add the epoch that ended in `state`. Of equally good epochs the first stays the best."""
        self.curve.append(epoch)
        self.state = state
        if not epoch.diverged and (self.best is None or _beats(epoch, self.best, protocol)):
            self.best_epoch, self.best_weights = self.epochs, state.weights

    def stop_reason(self, protocol: Protocol) -> str | None:
        """`diverged`, `patience`, `train_loss` or `max_epochs`; None to train on."""
        protocol = protocol.overridden_by(self.parameters)
        if self.curve and self.curve[-1].diverged:
            return "diverged"
        if self.epochs >= protocol.min_epochs and self._has_stalled(protocol):
            return protocol.stop
        if protocol.max_epochs and self.epochs >= protocol.max_epochs:
            return "max_epochs"
        return None

    def converged(self, stop_reason: str) -> bool:
        """Whether the stopping rule was met, or a capped run's last fifth brought no gain."""
        if stop_reason == "max_epochs":
            return self.epochs - self.best_epoch >= max(3, self.epochs / 5)
        return stop_reason in ("patience", "train_loss")

    def _has_stalled(self, protocol: Protocol) -> bool:
        if protocol.stop == "patience":
            return self.epochs - self.best_epoch >= protocol.patience
        if self.epochs <= protocol.patience:
            return False
        gain = self.curve[-1 - protocol.patience].train_loss - self.curve[-1].train_loss
        return gain <= protocol.min_gain


def _beats(epoch: Epoch, best: Epoch, protocol: Protocol) -> bool:
    if protocol.select == "dev_accuracy":
        return epoch.dev_accuracy > best.dev_accuracy
    return epoch.dev_loss < best.dev_loss
