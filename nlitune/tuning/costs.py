"""How long things will take, from the time of one pass through each encoder."""

import math
import timeit
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nlitune.data.encoded import EncodedData
from nlitune.specs.trial import TrialConfig
from nlitune.training.networks import build_network
from nlitune.training.reference import predict_pairs
from nlitune.training.untrained import answers_untrained
from nlitune.tuning.study import layers_of

TIMED_TOKENS = 800  # for each thread; a GPU counts as 20
COUNTED_PAIRS = 500

# In passes of one token through one layer:
TRAINING = 2.9  # forward, backward and dropout
LAST_LAYER = 0.3  # it is computed for the first token alone
UPDATE = 100  # of a layer's weights by the optimiser
TRIAL_SECONDS = 1.0  # to build, save and record a trial, and as much again for each layer of 768
EXPORT_SECONDS = 3.0, 10.0  # in all, and for each GB of the encoder


@dataclass(frozen=True)
class Candidate:
    """An encoder, as this machine runs it on this data."""

    name: str
    layers: int
    width: int
    gigabytes: float
    answers: bool  # whether its checkpoint gives the data's labels with no training
    pairs: dict[str, int]  # by split; under cross-validation, train and dev are the same pairs
    tokens_per_pair: float
    layer_seconds: float  # of one token in one layer

    @classmethod
    def timed(cls, config: TrialConfig, data: EncodedData, device: torch.device) -> "Candidate":
        """Only training pairs are read. They stand for the others."""
        assert data.encoder
        assert data.train.text
        whole = config.but(folds=1, train_embeddings=False, arguments={})
        network: Any = build_network(whole, data).to(device)
        rows = np.random.default_rng(0).permutation(len(data.train))
        length = float(network.lengths(data.train.text.take(rows[:COUNTED_PAIRS])).mean())
        tokens = TIMED_TOKENS * (20 if device.type == "cuda" else torch.get_num_threads())
        sample = data.train.text.take(rows[: math.ceil(tokens / length)])
        # The first pass is slow: it reads the weights, claims its memory and chooses its kernels.
        seconds = min(timeit.repeat(lambda: predict_pairs(network, sample), number=1, repeat=2))
        layers = layers_of(data.encoder)
        return cls(
            name=config.embedding,
            layers=layers,
            width=network.encoder.network.config.hidden_size,
            gigabytes=data.encoder.size / 1e9,
            answers=answers_untrained(config, data),
            pairs={"train": len(data.train), "dev": len(data.dev), "test": len(data.test)},
            tokens_per_pair=length,
            layer_seconds=seconds / int(network.lengths(sample).sum()) / _passes(layers),
        )

    def reading(self, pairs: float, layers: float | None = None) -> float:
        """The seconds that some pairs take through some layers, or through all."""
        passes = pairs * self.tokens_per_pair * (self.layers if layers is None else layers)
        return passes * self.layer_seconds

    def trial(self, config: TrialConfig, *, is_cached: bool) -> float:
        """`is_cached` if an earlier trial has left the outputs of the same frozen layers."""
        trained, epochs = config.arguments["trained_layers"], config.max_epochs or 1
        train, dev = self.pairs["train"] * config.train_share, self.pairs["dev"]
        distinct = train + dev * (config.folds == 1)
        frozen = 0 if is_cached else self.reading(distinct, self.layers - trained)
        training = self.reading(train * max(1, config.folds - 1), TRAINING * _passes(trained))
        updates = train / config.batch_size * config.folds * trained * UPDATE * self.layer_seconds
        evaluations = self.reading(dev * (epochs * config.evaluations + 1), _passes(trained))
        upkeep = TRIAL_SECONDS * (1 + trained * config.folds * (self.width / 768) ** 2)
        return frozen + epochs * (training + updates) + evaluations + upkeep

    def weights(self, config: TrialConfig) -> int:
        """About how many of them train."""
        return 12 * self.width**2 * config.arguments["trained_layers"] * config.folds

    def untrained(self) -> float:
        """Scoring and saving its checkpoint as it is."""
        return self.reading(self.pairs["dev"]) + self.closing(0)

    def closing(self, trained: int) -> float:
        """Calibrating, testing and saving a winner, and scoring its untrained checkpoint."""
        frozen = self.reading(self.pairs["test"], self.layers - trained)
        top = self.reading(2 * (self.pairs["test"] + self.pairs["dev"]), _passes(trained))
        return frozen + top + EXPORT_SECONDS[0] + EXPORT_SECONDS[1] * self.gigabytes


def _passes(layers: int) -> float:
    return max(layers - 1, 0) + LAST_LAYER
