"""A trial's random streams, which follow from its configuration alone."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from nlitune.data.encoded import EncodedSplit
from nlitune.specs.trial import TrialConfig


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on `parts` alone, the same in every process and release."""
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def trial_seed(config: TrialConfig, step: int) -> int:
    """The seed of a trial's dropout masks in a step of its curve; step 0 seeds its weights."""
    names = (config.dataset, config.model, config.embedding)
    return derive_seed(config.seed, *names, config.point, step)


def batches(config: TrialConfig, train: EncodedSplit, epoch: int) -> list[NDArray[np.int64]]:
    """The training rows of each batch of an epoch. The trials of a cohort share them."""
    generator = np.random.default_rng(derive_seed(config.seed, config.dataset, epoch))
    rows = generator.permutation(len(train))
    cuts = range(config.batch_size, len(train), config.batch_size)
    if config.batching == "shuffled":
        return np.split(rows, cuts)
    # A stable sort, so that pairs of the same lengths stay in their shuffled order.
    rows = rows[np.lexsort((train.hypotheses.lengths[rows], train.premises.lengths[rows]))]
    buckets = np.split(rows, cuts)
    return [buckets[index] for index in generator.permutation(len(buckets))]


def batch_order(config: TrialConfig) -> tuple[object, ...]:
    """Equal for two trials whose batches are the same."""
    return config.seed, config.dataset, config.batch_size, config.batching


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
