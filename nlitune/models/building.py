"""From a trial's configuration to a module, and from that to a network."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nlitune.data.encoded import BLANK, Texts, TokenIds
from nlitune.errors import NlituneError, suggest
from nlitune.models.classes import model_class
from nlitune.models.contract import Network, Sentences
from nlitune.specs.study import SEARCHABLE
from nlitune.specs.trial import TrialConfig

MOST_WEIGHTS = 10**9

WordIds = tuple[Tensor, Tensor]
"""Padded word ids (batch, time) and their lengths (batch,)."""


def word_ids(sentences: TokenIds, rows: NDArray[np.int64], device: torch.device) -> WordIds:
    """The given sentences as a `Classifier` takes them."""
    ids, lengths = map(torch.from_numpy, sentences.padded(rows))
    return ids.to(device, non_blocking=True), lengths.to(device, non_blocking=True)


class Classifier(Network):
    """Word vectors and a model: word ids in, log-probabilities out.

    Its `state_dict` holds the vectors only if they train.
    """

    vectors: Tensor

    def __init__(self, model: nn.Module, vectors: Tensor, *, train_embeddings: bool) -> None:
        super().__init__()
        self.model = model
        if train_embeddings:
            self.vectors = nn.Parameter(vectors.clone())
        else:
            self.register_buffer("vectors", vectors, persistent=False)

    def embed(self, words: WordIds) -> Sentences:
        ids, lengths = words
        return Sentences(functional.embedding(ids, self.vectors, padding_idx=BLANK), lengths)

    def forward(self, premise: WordIds, hypothesis: WordIds) -> Tensor:
        scores = self.model(self.embed(premise), self.embed(hypothesis))
        return scores.to(self.vectors.dtype).log_softmax(-1)

    def lengths(self, pairs: tuple[TokenIds, TokenIds]) -> NDArray[np.int64]:
        return pairs[0].lengths + pairs[1].lengths

    def score(self, pairs: tuple[TokenIds, TokenIds], rows: NDArray[np.int64]) -> Tensor:
        return self(*(word_ids(side, rows, self.vectors.device) for side in pairs))


class TextClassifier(Network):
    """A model that takes the sentences as strings."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def lengths(self, pairs: Texts) -> NDArray[np.int64]:
        both = zip(pairs.premises, pairs.hypotheses, strict=True)
        return np.array([len(f"{premise} {hypothesis}".split()) for premise, hypothesis in both])

    def score(self, pairs: Texts, rows: NDArray[np.int64]) -> Tensor:
        batch = pairs.take(rows)
        return self.model(batch.premises, batch.hypotheses).float().log_softmax(-1)


def build_model(config: TrialConfig, **given: object) -> nn.Module:
    """A fresh module. Its weights come from torch's generator, which the caller seeds.

    `given` are its family's arguments.
    """
    cls = model_class(config)
    accepted = inspect.signature(cls).parameters
    if not any(argument.kind is argument.VAR_KEYWORD for argument in accepted.values()):
        own = accepted.keys() - given.keys()
        for key in sorted(config.arguments.keys() - own):
            hint = suggest(key, own | SEARCHABLE.keys())
            raise NlituneError(f'Model "{config.model}" has no parameter "{key}". {hint}')
    try:
        with _size_limit():
            return cls(**given, **config.arguments)
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = f"{error}\n".splitlines()[0].rstrip(".")
        if isinstance(error, MemoryError) or re.search("allocate|overflow", cause, re.I):
            cause = "its weights do not fit in memory"
        raise NlituneError(
            f'Model "{config.model}" cannot be built with {config.arguments}: {cause}.'
        ) from error


@contextmanager
def _size_limit() -> Iterator[None]:
    """Refuse a module as it grows too large, before its layers fill their memory with values."""
    sizes: dict[tuple[int, str], int] = {}
    total = 0

    def count(module: nn.Module, name: str, weight: Tensor) -> None:
        nonlocal total
        if not nn.parameter.is_lazy(weight):
            total += weight.numel() - sizes.get((id(module), name), 0)
            sizes[id(module), name] = weight.numel()
        if total > MOST_WEIGHTS:
            raise ValueError(f"it has more than the limit of {MOST_WEIGHTS:,} weights")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
