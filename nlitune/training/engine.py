"""What an engine is: the one interface between the cohort loop and the arithmetic."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nlitune.data.encoded import EncodedSplit
from nlitune.specs.spec import Parameters

Weights = dict[str, Tensor]
"""Tensors under the names and shapes of `Classifier.state_dict()`."""

Poll = Callable[[], None]
"""Called between batches. It may raise, after which the engine is not used again."""

DEFAULT_LEARNING_RATE = 1e-3

NAP_SECONDS = 0.0002
"""How long the host sleeps between two looks at a busy device."""


class Epoch(NamedTuple):
    """One point of a curve."""

    train_loss: float
    dev_loss: float
    dev_accuracy: float

    @property
    def diverged(self) -> bool:
        return not (math.isfinite(self.train_loss) and math.isfinite(self.dev_loss))


@dataclass(frozen=True)
class State:
    """A trial between two epochs, in the form that every engine loads."""

    weights: Weights
    # Adam's running means of the gradient and of its square; empty before the first step.
    first_moments: Weights = field(default_factory=dict)
    second_moments: Weights = field(default_factory=dict)
    steps: int = 0


@dataclass(frozen=True)
class TrialStart:
    """A trial as an engine takes it in. The engine copies the state and never changes it."""

    parameters: Parameters
    state: State

    @property
    def learning_rate(self) -> float:
        return float(self.parameters.get("learning_rate", DEFAULT_LEARNING_RATE))

    @property
    def l2(self) -> float:
        """Adam's `weight_decay`: `l2` times each weight is added to its gradient."""
        return float(self.parameters.get("l2", 0.0))


class Engine(Protocol):
    """Trains trials that agree on their batches. Built as `Engine(task, starts, device)`."""

    def train(self, epoch: int, poll: Poll) -> Mapping[int, float]:
        """Run one epoch. Returns each trial's mean loss over the training pairs."""

    def predict(self, split: EncodedSplit, poll: Poll) -> Mapping[int, NDArray[np.float32]]:
        """Each trial's log-probabilities with dropout off: (pairs, classes)."""

    def state(self, key: int) -> State:
        """A copy of a trial's state, which may stay on the device."""

    def weights(self, key: int) -> Weights:
        """A copy of its weights alone."""

    def remove(self, key: int) -> None:
        """Let a trial leave. It costs nothing from then on."""


@runtime_checkable
class QueuedEngine(Protocol):
    """An engine whose epochs run while the host does something else, such as another study."""

    def ready(self, epoch: int) -> bool:
        """Keep the device supplied with an epoch and its dev pass. True once both are done."""

    def finish(self, epoch: int, poll: Poll) -> Mapping[int, Epoch]:
        """Wait until the epoch is ready. The methods below are then free until the next begins."""

    def keep_best(self, keys: Collection[int]) -> None:
        """Set these trials' present weights aside, on the device."""

    def best_weights(self, key: int) -> Weights:
        """The weights last set aside for a trial. It is asked once at most."""

    def state(self, key: int) -> State:
        """A copy of a trial's state, which may stay on the device."""

    def remove(self, key: int) -> None:
        """Let a trial leave, even during an epoch."""
