"""Trials of similar hidden size, trained as one set of batched products."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nlitune.data.encoded import EncodedData
from nlitune.models.dropout import draw_keep
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import State, TrialStart, Weights
from nlitune.training.fused.architectures import Indices, architecture_of, dropout_rate
from nlitune.training.fused.cuda.graphs import GraphStream
from nlitune.training.fused.cuda.network import Pass
from nlitune.training.fused.cuda.resident import Depths, Padded, ResidentSplit
from nlitune.training.fused.cuda.weights import StackShape
from nlitune.training.fused.layout import (
    BETA1,
    BETA2,
    EPSILON,
    read_state,
    read_weights,
    write_state,
)
from nlitune.training.randomness import trial_seed


@dataclass
class _Trial:
    config: TrialConfig
    hidden_size: int
    dropout: float
    updates: int


class Stack:
    """Every tensor has a row for each trial, in the order of `trials`."""

    def __init__(
        self, data: EncodedData, starts: Mapping[int, TrialStart], vectors: Tensor
    ) -> None:
        self._pairs, self._vectors = len(data.train), vectors
        self._architecture = architecture_of(starts)
        self.trials = {
            key: _Trial(
                start.config,
                self._architecture.hidden_size(start),
                dropout_rate(start.config),
                start.state.updates,
            )
            for key, start in starts.items()
        }
        sizes = {trial.hidden_size for trial in self.trials.values()}
        classes = len(data.label_names)
        self._shape = StackShape(self._architecture, vectors.shape[1], max(sizes), classes)
        self._places = {size: self._shape.places(size, vectors.device) for size in sizes}
        self._state = vectors.new_zeros(len(starts), 3, self._shape.size)
        for row, (key, trial) in zip(self._state, self.trials.items(), strict=True):
            write_state(starts[key].state, self._places[trial.hidden_size], row)
        self.stream = GraphStream(vectors.device)
        self._allocate()

    def state(self, key: int) -> State:
        trial, row = self.trials[key], list(self.trials).index(key)
        return read_state(self._state[row], self._places[trial.hidden_size], trial.updates)

    def weights(self, key: int) -> Weights:
        trial, row = self.trials[key], list(self.trials).index(key)
        return read_weights(self._state[row, 0], self._places[trial.hidden_size])

    def remove(self, key: int) -> None:
        row = list(self.trials).index(key)
        del self.trials[key]
        self._state = torch.cat([self._state[:row], self._state[row + 1 :]])
        self.stream.forget()
        if self.trials:
            self._allocate()

    def predict(self, batch: list[Padded]) -> Tensor:
        """Log-probabilities with dropout off: (trials, pairs, classes)."""
        return Pass(self._architecture, self._weights, self._vectors, batch).scores

    def begin_epoch(self, epoch: int) -> None:
        self._masks = [
            np.random.default_rng(trial_seed(trial.config, epoch)) for trial in self.trials.values()
        ]
        self.losses.zero_()
        self.stream.open()

    def queue_step(self, split: ResidentSplit, rows: Indices) -> None:
        """Train on one batch, without waiting for the device."""
        keep = np.zeros(self._keep.shape, bool)
        for row, masks, trial in zip(keep, self._masks, self.trials.values(), strict=True):
            shape = len(rows), self._architecture.sides, trial.hidden_size
            row[: len(rows), :, : trial.hidden_size] = draw_keep(masks, shape, trial.dropout)
            trial.updates += 1
        self.stream.feed(self._keep, keep)
        self.stream.feed(self._rows, np.pad(rows, (0, len(self._rows) - len(rows)), "edge"))
        self.stream.feed(self._real, np.arange(len(self._rows)) < len(rows))
        depths = split.depths(rows)
        self.stream.run(depths, partial(self._step, split, depths))

    def _allocate(self) -> None:
        """Make the tensors that a step reads and writes. A graph holds their addresses."""
        trials, device = list(self.trials.values()), self._vectors.device

        def column(values: list[float], dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=device)[:, None]

        self._weights = self._shape.views(self._state[:, 0])
        self._learning_rates = column([trial.config.learning_rate for trial in trials])
        self._l2 = column([trial.config.l2 for trial in trials])
        self._steps = column([trial.updates for trial in trials], torch.float64)
        self._kept_scale = column([1 / (1 - trial.dropout) for trial in trials])[:, None]
        self.losses = torch.zeros(len(trials), dtype=torch.float64, device=device)  # summed
        pairs = min(trials[0].config.batch_size, self._pairs)
        self._rows = torch.zeros(pairs, dtype=torch.int64, device=device)
        self._real = torch.zeros(pairs, dtype=torch.bool, device=device)  # a last batch is short
        features = self._architecture.sides, self._shape.units
        self._keep = self._real.new_zeros(len(trials), pairs, *features)

    def _step(self, split: ResidentSplit, depths: Depths) -> None:
        scale = self._keep.flatten(2) * self._kept_scale
        batch = split.gather(self._rows, depths)
        forward = Pass(self._architecture, self._weights, self._vectors, batch, scale)
        labels = split.labels.index_select(0, self._rows)[:, None]
        real = self._real[:, None]
        gold = (labels == torch.arange(self._shape.classes, device=labels.device)) & real
        self.losses.sub_(forward.scores.masked_fill(~gold, 0).sum((1, 2)))
        gradient = torch.empty_like(self._state[:, 0])
        d_logits = (forward.scores.exp() * real - gold.float()) / real.sum()
        forward.backward(d_logits, self._shape.views(gradient))
        self._adam(gradient)

    def _adam(self, gradient: Tensor) -> None:
        weights, first, second = self._state.unbind(1)
        self._steps.add_(1)
        gradient.addcmul_(self._l2, weights)
        first.lerp_(gradient, 1 - BETA1)
        second.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        # 1 - beta ** steps, without a Python number as the base, which torch would upload.
        debias1, debias2 = (-(self._steps * math.log(b)).expm1().float() for b in (BETA1, BETA2))
        denominator = second.sqrt().div_(debias2.sqrt()).add_(EPSILON)
        weights.addcdiv_(first * (self._learning_rates / debias1), denominator, value=-1)
