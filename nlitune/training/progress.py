"""One trial in training: its curve, its best epoch, and when its protocol stops it."""

import typing
from dataclasses import dataclass

from nlitune.specs.protocols import Protocol
from nlitune.specs.spec import Parameters
from nlitune.training.engine import Epoch, State, Weights
from nlitune.training.task import Task


@dataclass(frozen=True)
class Copy:
    """A trial's tensors as they were last taken from its engine."""

    epochs: int
    state: State
    best_epoch: int
    best_weights: Weights


class Trainer(typing.Protocol):
    """The cohort whose engine holds a trial's newest tensors."""

    @property
    def is_between_epochs(self) -> bool: ...

    def copy_out(self) -> None: ...


class TrialProgress:
    """A trial at the end of an epoch. It never holds half of one, so it can always be saved.

    Its tensors stay in the engine until `state`, `best_weights` or `snapshot` asks for them.
    """

    def __init__(
        self,
        key: int,
        parameters: Parameters,
        state: State,
        curve: list[Epoch] | None = None,
        best_epoch: int = 0,
        best_weights: Weights | None = None,
        seconds: float = 0.0,
    ) -> None:
        self.key = key
        self.parameters = parameters
        self.curve = curve or []
        self.best_epoch = best_epoch  # 0 until an epoch ends with finite losses
        self.seconds = seconds  # its share of its cohorts' time
        self.copy = Copy(self.epochs, state, best_epoch, best_weights or {})
        self.trainer: Trainer | None = None  # None while `copy` is up to date
        self._protocols: tuple[Protocol, Protocol] | None = None  # the study's, and its own

    @classmethod
    def fresh(cls, task: Task, key: int, parameters: Parameters) -> "TrialProgress":
        return cls(key, parameters, State(dict(task.build(parameters).state_dict())))

    @property
    def epochs(self) -> int:
        return len(self.curve)

    @property
    def best(self) -> Epoch | None:
        return self.curve[self.best_epoch - 1] if self.best_epoch else None

    @property
    def state(self) -> State:
        return self._newest().state

    @property
    def best_weights(self) -> Weights:
        return self._newest().best_weights

    def snapshot(self) -> "TrialProgress":
        """What a checkpoint can hold at once: the trial now or, during an epoch, a moment ago."""
        copy = self._newest() if self.trainer and self.trainer.is_between_epochs else self.copy
        return TrialProgress(
            self.key,
            self.parameters,
            copy.state,
            self.curve[: copy.epochs],
            copy.best_epoch,
            copy.best_weights,
            self.seconds,
        )

    def record(self, epoch: Epoch, protocol: Protocol) -> None:
        """Add an epoch to the curve. Of equally good epochs the first stays the best."""
        self.curve.append(epoch)
        if not epoch.diverged and (self.best is None or _beats(epoch, self.best, protocol)):
            self.best_epoch = self.epochs

    def stop_reason(self, protocol: Protocol) -> str | None:
        """`diverged`, `patience`, `train_loss`, `max_epochs` or `schedule`; None to train on."""
        if not self._protocols or self._protocols[0] is not protocol:
            self._protocols = protocol, protocol.overridden_by(self.parameters).in_evaluations()
        protocol = self._protocols[1]
        if self.curve and self.curve[-1].diverged:
            return "diverged"
        if self.epochs >= protocol.min_epochs and self._has_stalled(protocol):
            return protocol.stop
        if protocol.max_epochs and self.epochs >= protocol.max_epochs:
            return "max_epochs" if protocol.continuable else "schedule"
        return None

    def converged(self, stop_reason: str) -> bool:
        """Whether the stopping rule was met, or a capped run's last fifth brought no gain."""
        if stop_reason == "max_epochs":
            return self.epochs - self.best_epoch >= max(3, self.epochs / 5)
        return stop_reason in ("patience", "train_loss", "schedule")

    def _newest(self) -> Copy:
        if self.trainer:
            self.trainer.copy_out()
        return self.copy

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
