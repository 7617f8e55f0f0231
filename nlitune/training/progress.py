"""One trial in training: its curve, its best step, and when it stops."""

import math
from dataclasses import dataclass
from typing import Protocol

from nlitune.curves import Curve, Scores
from nlitune.data.encoded import EncodedData
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import State, Weights
from nlitune.training.networks import build_network


@dataclass(frozen=True)
class Snapshot:
    """A trial's tensors as they were last taken from its engine."""

    steps: int
    state: State
    best_step: int  # 0 until a step ends with finite losses
    best_weights: Weights


class Trainer(Protocol):
    """The cohort whose engine holds a trial's newest tensors."""

    @property
    def is_between_steps(self) -> bool: ...

    def copy_out(self) -> None: ...


class TrialProgress:
    """A trial at the end of a step. It never holds half of one, so it can always be saved.

    Its tensors stay in the engine until `state`, `best_weights` or `savable` asks for them.
    """

    def __init__(
        self, key: int, config: TrialConfig, curve: Curve, snapshot: Snapshot, seconds: float = 0.0
    ) -> None:
        self.key = key  # by which its engine knows it
        self.config = config
        self.curve = curve
        self.best_step = snapshot.best_step
        self.seconds = seconds  # its share of its cohorts' time
        self.snapshot = snapshot
        self.trainer: Trainer | None = None  # None while `snapshot` is up to date
        self._first: tuple[float, float] | None = None  # its epochs and seconds after one step here

    @classmethod
    def fresh(cls, key: int, config: TrialConfig, data: EncodedData) -> "TrialProgress":
        state = State(dict(build_network(config, data).state_dict()))
        return cls(key, config, Curve(), Snapshot(0, state, 0, {}))

    @property
    def steps(self) -> int:
        return len(self.curve)

    @property
    def epochs(self) -> float:
        return self.curve["epoch"][-1] if self.steps else 0

    @property
    def pace(self) -> float | None:
        """The seconds of an epoch here, without the first step, which may fill a cache."""
        if self._first is None or self.epochs == self._first[0]:
            return None
        return (self.seconds - self._first[1]) / (self.epochs - self._first[0])

    @property
    def best(self) -> Scores:
        """The scores of its best step; none if it has no such step."""
        return self.curve.at(self.best_step) if self.best_step else {}

    @property
    def state(self) -> State:
        return self._newest().state

    @property
    def best_weights(self) -> Weights:
        return self._newest().best_weights

    def savable(self) -> "TrialProgress":
        """What a checkpoint can hold at once: the trial now or, during a step, a moment ago."""
        taken = self._newest() if self.trainer and self.trainer.is_between_steps else self.snapshot
        curve = self.curve.between(0, taken.steps)
        return TrialProgress(self.key, self.config, curve, taken, self.seconds)

    def record(self, scores: Scores, seconds: float = 0.0) -> None:
        """Add a step to the curve. Of equally good steps the first stays the best."""
        self.curve.append({"epoch": (self.steps + 1) / self.config.evaluations, **scores})
        self.seconds += seconds
        self._first = self._first or (self.epochs, self.seconds)
        metric = self.config.selector
        values = self.curve[metric.column]
        record = metric.cost(values[self.best_step - 1]) if self.best_step else math.inf
        if not self._has_diverged() and metric.cost(values[-1]) < record:
            self.best_step = self.steps

    def stop_reason(self) -> str | None:
        """`diverged`, `patience`, `train_loss`, `max_epochs` or `schedule`; None to train on."""
        config = self.config
        if self.steps and self._has_diverged():
            return "diverged"
        if self.epochs >= config.min_epochs and self._has_stalled():
            return config.stop
        if self.steps >= config.max_steps:
            return "max_epochs" if config.continuable else "schedule"
        return None

    def converged(self, stop_reason: str) -> bool:
        """Whether the stopping rule was met, or a capped run's last fifth brought no gain."""
        if stop_reason == "max_epochs":
            return self.steps - self.best_step >= max(3, self.steps / 5)
        return stop_reason in ("patience", "train_loss", "schedule")

    def _newest(self) -> Snapshot:
        if self.trainer:
            self.trainer.copy_out()
        return self.snapshot

    def _has_diverged(self) -> bool:
        return not math.isfinite(self.curve["train_loss"][-1] + self.curve["dev_loss"][-1])

    def _has_stalled(self) -> bool:
        patience = self.config.patience * self.config.evaluations
        if self.config.stop == "patience":
            return self.steps - self.best_step >= patience
        losses = self.curve["train_loss"]
        return self.steps > patience and losses[-1 - patience] - losses[-1] <= self.config.min_gain
