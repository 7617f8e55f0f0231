"""From a model's spec and a trial's parameters to a module that reads word ids."""

import importlib
import inspect
import sys

from torch import Tensor, nn
from torch.nn import functional

from nlitune.data.encoded import BLANK
from nlitune.errors import NlituneError, suggest
from nlitune.models.contract import Sentences
from nlitune.specs.models import ModelSpec
from nlitune.specs.protocols import OVERRIDABLE
from nlitune.specs.spec import Parameters

TRAINING_PARAMETERS = OVERRIDABLE | {"learning_rate", "l2"}
"""The parameters that every model has, because training reads them and the module does not."""

WordIds = tuple[Tensor, Tensor]
"""Padded word ids (batch, time) and their lengths (batch,)."""


class Classifier(nn.Module):
    """Word vectors and a model: word ids in, log-probabilities out.

    Its `state_dict` is what a checkpoint stores, and holds the vectors only if they train.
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
        return self.model(self.embed(premise), self.embed(hypothesis)).log_softmax(-1)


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
    spec: ModelSpec, parameters: Parameters, *, embedding_size: int, classes: int
) -> nn.Module:
    """A fresh module. Its weights come from torch's generator, which the caller seeds."""
    cls = model_class(spec)
    searched = {key: parameters[key] for key in parameters.keys() - TRAINING_PARAMETERS}
    accepted = inspect.signature(cls).parameters
    if not any(argument.kind is argument.VAR_KEYWORD for argument in accepted.values()):
        known = (accepted.keys() - {"embedding_size", "classes"}) | TRAINING_PARAMETERS
        for key in sorted((searched | spec.options).keys() - known):
            raise NlituneError(
                f'Model "{spec.name}" has no parameter "{key}". {suggest(key, known)}'
            )
    try:
        return cls(embedding_size=embedding_size, classes=classes, **(spec.options | searched))
    except (TypeError, ValueError) as error:
        raise NlituneError(
            f'Model "{spec.name}" cannot be built with {searched}: {error}.'
        ) from error
