"""What the trials of a study have in common, and the random streams that follow from it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.models.contract import Network
from nlitune.specs.models import ModelSpec
from nlitune.specs.protocols import Protocol
from nlitune.specs.spec import Parameters
from nlitune.training.families import build_network

SCORED_TRAIN = 500


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on `parts` alone, the same in every process and release."""
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators that plain modules draw from, and put the caller's state back after."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@dataclass(frozen=True, eq=False)
class Task:
    """One model on one encoded dataset, under one protocol and seed."""

    data: EncodedData
    dataset: str
    embedding: str
    model: ModelSpec
    protocol: Protocol
    seed: int
    precision: str = "float32"  # or "tf32", "bfloat16"

    @cached_property
    def scored_train(self) -> EncodedSplit:
        """The pairs behind the training accuracy: all, or a sample where an encoder must run."""
        train = self.data.train
        if self.data.encoder is None:
            return train
        rows = np.random.default_rng(derive_seed(self.dataset)).permutation(len(train))
        return train.take(rows[:SCORED_TRAIN])

    def batches(self, parameters: Parameters, epoch: int) -> list[NDArray[np.int64]]:
        """The training rows of each step of an epoch. The trials of a cohort share them."""
        protocol = self.protocol.overridden_by(parameters)
        train = self.data.train
        generator = np.random.default_rng(derive_seed(self.seed, self.dataset, epoch))
        rows = generator.permutation(len(train))
        cuts = range(protocol.batch_size, len(train), protocol.batch_size)
        if protocol.batching == "shuffled":
            return np.split(rows, cuts)
        # A stable sort, so that pairs of the same lengths stay in their shuffled order.
        rows = rows[np.lexsort((train.hypotheses.lengths[rows], train.premises.lengths[rows]))]
        buckets = np.split(rows, cuts)
        return [buckets[index] for index in generator.permutation(len(buckets))]

    def trial_seed(self, parameters: Parameters, epoch: int) -> int:
        """The seed of a trial's dropout masks in an epoch; epoch 0 seeds its initial weights."""
        names = (self.dataset, self.model.name, self.embedding)
        return derive_seed(self.seed, *names, parameters, epoch)

    def build(self, parameters: Parameters, vectors: torch.Tensor | None = None) -> Network:
        """A trial's network at its initial weights, drawn on the CPU whatever it trains on."""
        with seeded_torch(self.trial_seed(parameters, 0), torch.device("cpu")):
            return build_network(self, parameters, vectors)
