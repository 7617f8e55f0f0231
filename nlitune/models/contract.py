"""What a model receives and returns.

A model is a `torch.nn.Module` built as `Model(embedding_size=..., classes=..., **parameters)` and
called as `model(premise, hypothesis)` with two `Sentences`. It returns a score for each class,
of shape (batch, classes): logits or log-probabilities.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Sentences:
    """A batch of sentences as word vectors, padded on the right with zeros."""

    vectors: Tensor  # (batch, time, embedding_size)
    lengths: Tensor  # (batch,), each at least 1, on the same device

    @property
    def mask(self) -> Tensor:
        """True at real tokens: (batch, time)."""
        steps = torch.arange(self.vectors.shape[1], device=self.vectors.device)
        return steps < self.lengths[:, None]


def last_output(outputs: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence's row at its last real token: (batch, time, width) -> (batch, width)."""
    return outputs[torch.arange(len(lengths), device=outputs.device), lengths - 1]
