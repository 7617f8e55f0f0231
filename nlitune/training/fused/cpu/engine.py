"""The fused engine on a CPU: each batch is planned once, and then every trial walks it.

Trials share the plans and the threads but no arithmetic, so a trial's numbers are the same,
bit for bit, in any cohort and on any number of threads.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.models.dropout import draw_keep
from nlitune.training.engine import Poll, State, TrialStart, Weights
from nlitune.training.fused.architectures import (
    Indices,
    architecture_of,
    dropout_rate,
    shared_batches,
)
from nlitune.training.fused.cpu import layers
from nlitune.training.fused.cpu.network import TreePass
from nlitune.training.fused.cpu.panels import aligned_zeros
from nlitune.training.fused.cpu.prefix_tree import Batch, plan_batch
from nlitune.training.fused.cpu.threads import run_jobs
from nlitune.training.fused.cpu.weights import Shape
from nlitune.training.fused.layout import read_state, read_weights, write_state
from nlitune.training.randomness import trial_seed

PLANNED_PAIRS = 4096
"""How many pairs are planned at once. It bounds the memory, whatever the size of the corpus."""

PREDICTION_BATCH = 128


class _Learner:
    """One trial's weights and optimiser."""

    def __init__(self, start: TrialStart, shape: Shape) -> None:
        self.config, self.shape, self.updates = start.config, shape, start.state.updates
        self._dropout = dropout_rate(start.config)
        self._state = aligned_zeros(3, shape.size)
        self._weights = shape.views(self._state[0])
        write_state(start.state, shape.places, torch.from_numpy(self._state))

    def state(self) -> State:
        return read_state(torch.from_numpy(self._state), self.shape.places, self.updates)

    def weights(self) -> Weights:
        return read_weights(torch.from_numpy(self._state[0]), self.shape.places)

    def train(self, batches: Sequence[Batch], masks: np.random.Generator, poll: Poll) -> float:
        """Take a step on each batch. Returns the loss, summed over the pairs."""
        network = TreePass(self.shape, self._weights, batches)
        gradient = aligned_zeros(self.shape.size)
        gradients = self.shape.views(gradient)
        loss = 0.0
        for batch in batches:
            poll()
            keep = draw_keep(masks, (len(batch.labels), self.shape.features), self._dropout)
            scale = keep * np.float32(1 / (1 - self._dropout))
            network.forward(batch, scale)
            loss += network.backward(batch, scale, gradients)
            self.updates += 1
            layers.adam(
                self._state, gradient, self.config.learning_rate, self.config.l2, self.updates
            )
        return loss

    def predict(self, batches: Sequence[Batch], poll: Poll) -> NDArray[np.float32]:
        network = TreePass(self.shape, self._weights, batches)
        no_dropout = np.ones((PREDICTION_BATCH, self.shape.features), np.float32)
        scores = []
        for batch in batches:
            poll()
            scores.append(network.forward(batch, no_dropout).copy())
        return np.concatenate(scores)


class CpuEngine:
    """Trains the thesis's four models with compiled kernels, a trial to a thread."""

    def __init__(self, data: EncodedData, starts: Mapping[int, TrialStart]) -> None:
        self._data = data
        self._architecture = architecture_of(starts)

        @cache
        def shape(hidden_size: int) -> Shape:
            width, classes = data.vectors.shape[1], len(data.label_names)
            return Shape(self._architecture, width, hidden_size, classes)

        self._learners = {
            key: _Learner(start, shape(self._architecture.hidden_size(start)))
            for key, start in starts.items()
        }

    def train(self, epoch: int, poll: Poll) -> dict[int, float]:
        split = self._data.train
        configs = {key: learner.config for key, learner in self._learners.items()}
        masks = {key: np.random.default_rng(trial_seed(configs[key], epoch)) for key in configs}
        losses = dict.fromkeys(configs, 0.0)
        for batches in self._plan(split, shared_batches(configs.values(), split, epoch), poll):
            jobs = {key: partial(one.train, batches, masks[key]) for key, one in self._by_cost()}
            for key, loss in run_jobs(jobs, poll).items():
                losses[key] += loss / len(split)
        return losses

    def predict(self, split: EncodedSplit, poll: Poll) -> dict[int, NDArray[np.float32]]:
        order = _alike_together(split)
        groups = np.split(order, range(PREDICTION_BATCH, len(split), PREDICTION_BATCH))
        parts = [
            run_jobs({key: partial(one.predict, batches) for key, one in self._by_cost()}, poll)
            for batches in self._plan(split, groups, poll)
        ]
        back = np.argsort(order)
        return {key: np.concatenate([part[key] for part in parts])[back] for key in self._learners}

    def state(self, key: int) -> State:
        return self._learners[key].state()

    def weights(self, key: int) -> Weights:
        return self._learners[key].weights()

    def remove(self, key: int) -> None:
        del self._learners[key]

    def _by_cost(self) -> list[tuple[int, _Learner]]:
        """The largest trials first, so that the threads finish together."""
        return sorted(self._learners.items(), key=lambda item: -item[1].shape.size)

    def _plan(
        self, split: EncodedSplit, groups: Sequence[Indices], poll: Poll
    ) -> Iterator[list[Batch]]:
        """Each group of rows as a batch, about PLANNED_PAIRS pairs at a time."""
        batches: list[Batch] = []
        for count, rows in enumerate(groups, 1):
            poll()
            batches.append(plan_batch(self._architecture, split, rows, self._data.vectors))
            if len(batches) * len(rows) >= PLANNED_PAIRS or count == len(groups):
                yield batches
                batches = []


def _alike_together(split: EncodedSplit, words: int = 6) -> Indices:
    """The pairs in the order of their premises' first words, which lets a batch share more."""
    offsets = split.premises.offsets
    places = np.minimum(offsets[:-1] + np.arange(words)[:, None], offsets[1:] - 1)
    return np.lexsort(split.premises.ids[places][::-1])
