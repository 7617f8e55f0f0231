"""What a model receives and returns.

A model is a `torch.nn.Module` built as `Model(embedding_size=..., classes=..., **parameters)` and
called as `model(premise, hypothesis)` with two `Sentences`. It returns a score for each class,
of shape (batch, classes): logits or log-probabilities. Its constructor raises `ValueError` for a
value that it cannot take.

A model that aligns words may also have `attention(premise, hypothesis)`, which returns the weight
that each premise token gives each hypothesis token: (batch, premise time, hypothesis time).

A model that `reads = "text"` is built with no `embedding_size`, and with `encoder`, a folder, if
the study's embedding is one. It is called with two lists of strings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Network(nn.Module):
    """What an engine trains: a model, with its family's way from `Pairs` to tensors.

    Its `state_dict` is what a checkpoint stores.
    """

    def lengths(self, pairs: Any) -> NDArray[np.int64]:
        """About how many tokens each pair has."""
        raise NotImplementedError

    def prepare(self, pairs: Any, poll: Callable[[], None]) -> None:
        """Do any long work that scoring these pairs needs, and call `poll` meanwhile."""

    def score(self, pairs: Any, rows: NDArray[np.int64]) -> Tensor:
        """The log-probabilities of these pairs, in float32: (rows, classes)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Sentences:
    """A batch of sentences as a vector for each token. A model gets them padded with zeros."""

    vectors: Tensor  # (batch, time, width), with the padding on the right
    lengths: Tensor  # (batch,), each at least 1, on the same device

    @property
    def mask(self) -> Tensor:
        """True at real tokens: (batch, time)."""
        steps = torch.arange(self.vectors.shape[1], device=self.vectors.device)
        return steps < self.lengths[:, None]


def last_output(outputs: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence's row at its last real token: (batch, time, width) -> (batch, width)."""
    return outputs[torch.arange(len(lengths), device=outputs.device), lengths - 1]
