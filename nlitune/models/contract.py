"""What a model receives and returns.

A model is a `torch.nn.Module` built as `Model(embedding_size=..., classes=..., **parameters)` and
called as `model(premise, hypothesis)` with two `Sentences`. It returns a score for each class,
of shape (batch, classes): logits or log-probabilities. Its constructor raises `ValueError` for a
value that it cannot take.

A model that aligns words may also have `attention(premise, hypothesis)`, which returns the weight
that each premise token gives each hypothesis token: (batch, premise time, hypothesis time).
"""

from dataclasses import dataclass

import torch
from torch import Tensor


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
