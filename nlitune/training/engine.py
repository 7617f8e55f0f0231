"""What an engine is: the one interface between the cohort loop and the arithmetic.

An engine is built from a dataset and some trials that agree on their batches. It trains them one
step of their curves at a time: an epoch, or the part of one that ends with an evaluation.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from torch import Tensor

from nlitune.curves import Scores
from nlitune.data.encoded import EncodedSplit
from nlitune.metrics import METRICS, LogProbabilities, Metric
from nlitune.specs.trial import TrialConfig

Weights = dict[str, Tensor]
"""Tensors under the names and shapes of `Network.state_dict()`."""

Poll = Callable[[], None]
"""Called between batches. It may raise, after which the engine is not used again."""

NAP_SECONDS = 0.0002
"""How long the host sleeps between two looks at a busy device."""


@dataclass(frozen=True)
class State:
    """A trial between two steps, in the form that every engine loads."""

    weights: Weights
    # Adam's running means of the gradient and of its square; empty before the first update.
    first_moments: Weights = field(default_factory=dict)
    second_moments: Weights = field(default_factory=dict)
    updates: int = 0


@dataclass(frozen=True)
class TrialStart:
    """A trial as an engine takes it in. The engine copies the state and never changes it."""

    config: TrialConfig
    state: State


def curve_metrics(config: TrialConfig) -> list[Metric]:
    """Those that are taken on dev at every step. The rest wait for the step that is chosen."""
    return list(dict.fromkeys([METRICS["loss"], METRICS["accuracy"], config.selector]))


class Engine(Protocol):
    """An engine that does its work when it is called."""

    def train(self, step: int, poll: Poll, /) -> Mapping[int, float]:
        """Run one step. Returns each trial's mean loss over its training pairs."""

    def predict(self, split: EncodedSplit, poll: Poll) -> Mapping[int, LogProbabilities]:
        """Each trial's outputs with dropout off."""

    def state(self, key: int) -> State:
        """A copy of a trial's state, which may stay on the device."""

    def weights(self, key: int) -> Weights:
        """A copy of its weights alone."""

    def remove(self, key: int) -> None:
        """Let a trial leave. It costs nothing from then on."""


@runtime_checkable
class QueuedEngine(Protocol):
    """An engine whose steps run while the host does something else, such as another study."""

    def ready(self, step: int, /) -> bool:
        """Keep the device supplied with a step and its dev pass. True once both are done."""

    def finish(self, step: int, poll: Poll, /) -> Mapping[int, Scores]:
        """Wait for each trial's `train_loss` and `curve_metrics`.

        The methods below are then free until the next step begins.
        """

    def keep_best(self, keys: Collection[int]) -> None:
        """Set these trials' present weights aside, on the device."""

    def best_weights(self, key: int) -> Weights:
        """The weights last set aside for a trial. It is asked once at most."""

    def state(self, key: int) -> State:
        """A copy of a trial's state, which may stay on the device."""

    def remove(self, key: int) -> None:
        """Let a trial leave, even during a step."""
