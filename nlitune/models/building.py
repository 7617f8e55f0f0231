"""From a model's spec and a trial's parameters to a module, and from that to a network."""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nlitune.data.encoded import BLANK, Texts, TokenIds
from nlitune.errors import NlituneError, suggest
from nlitune.models.contract import Network, Sentences
from nlitune.specs.models import ModelSpec
from nlitune.specs.protocols import OVERRIDABLE, Protocol
from nlitune.specs.spec import Parameters

TRAINING_PARAMETERS = OVERRIDABLE | {"learning_rate", "l2"}
"""The parameters that every model has, because training reads them and the module does not."""

MOST_WEIGHTS = 10**9
_NEEDS_PROTOCOL = {
    "weight_decay": 'It needs a protocol with optimizer = "adamw". Under Adam, search l2.',
    **dict.fromkeys(("warmup_ratio", "train_epochs"), "It needs a protocol with a schedule."),
}

WordIds = tuple[Tensor, Tensor]
"""Padded word ids (batch, time) and their lengths (batch,)."""


def word_ids(sentences: TokenIds, rows: NDArray[np.int64], device: torch.device) -> WordIds:
    """The given sentences as a `Classifier` takes them."""
    ids, lengths = sentences.padded(rows)
    return torch.from_numpy(ids).to(device), torch.from_numpy(lengths).to(device)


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


def model_class(spec: ModelSpec) -> type[nn.Module]:
    """Import the class that a `[models.NAME]` table names."""
    module, name = spec.import_path.split(":")
    if spec.folder and not module.startswith("nlitune.") and str(spec.folder) not in sys.path:
        sys.path.append(str(spec.folder))
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise NlituneError(
            f'[models.{spec.name}] class = "{spec.import_path}" cannot be imported: {error}.'
        ) from error
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise NlituneError(f'[models.{spec.name}] "{spec.import_path}" is no torch.nn.Module.')
    return found


def build_model(
    spec: ModelSpec, parameters: Parameters, protocol: Protocol | None = None, **given: object
) -> nn.Module:
    """A fresh module. Its weights come from torch's generator, which the caller seeds.

    `given` are its family's arguments. It gets none of the parameters that `protocol` takes.
    """
    cls = model_class(spec)
    training = TRAINING_PARAMETERS.union(protocol.searchable if protocol else ())
    searched = {key: parameters[key] for key in parameters.keys() - training}
    accepted = inspect.signature(cls).parameters
    if not any(argument.kind is argument.VAR_KEYWORD for argument in accepted.values()):
        known = (accepted.keys() - given.keys()) | training
        for key in sorted((searched | spec.options).keys() - known):
            hint = _NEEDS_PROTOCOL.get(key) or suggest(key, known)
            raise NlituneError(f'Model "{spec.name}" has no parameter "{key}". {hint}')
    try:
        with _size_limit():
            return cls(**given, **(spec.options | searched))
    except (TypeError, ValueError, RuntimeError, MemoryError) as error:
        cause = f"{error}\n".splitlines()[0].rstrip(".")
        if isinstance(error, MemoryError) or re.search("allocate|overflow", cause, re.I):
            cause = "its weights do not fit in memory"
        raise NlituneError(
            f'Model "{spec.name}" cannot be built with {searched}: {cause}.'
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
