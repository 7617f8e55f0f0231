"""The layers that the CALYPSO report's models have in common."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from nlitune.models.contract import Sentences


def mean_pool(sentences: Sentences) -> Tensor:
    """The mean over each sentence's real tokens: (batch, width)."""
    total = sentences.vectors.masked_fill(~sentences.mask[:, :, None], 0).sum(1)
    return total / sentences.lengths[:, None]


def max_pool(sentences: Sentences) -> Tensor:
    """The element-wise maximum over each sentence's real tokens: (batch, width)."""
    return sentences.vectors.masked_fill(~sentences.mask[:, :, None], -torch.inf).max(1).values


def reverse(vectors: Tensor, lengths: Tensor) -> Tensor:
    """Each sentence's real tokens in the opposite order, with the padding still after them."""
    batch, time, _ = vectors.shape
    steps = torch.arange(time, device=vectors.device)
    source = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
    rows = source + time * torch.arange(batch, device=vectors.device)[:, None]
    return vectors.flatten(0, 1).index_select(0, rows.flatten()).view_as(vectors)


class BiLSTM(nn.Module):
    """A bidirectional LSTM whose outputs at real tokens do not depend on the padding.

    The backward direction is a second LSTM over the reversed sentences. That equals
    `nn.LSTM(bidirectional=True)` on a packed sequence, but reaches torch's fused CPU kernel,
    which takes only padded input. Each layer's input passes through dropout.
    """

    def __init__(self, inputs: int, hidden_size: int, layers: int, dropout: float) -> None:
        super().__init__()
        widths = [inputs] + [2 * hidden_size] * (layers - 1)
        self.dropout = nn.Dropout(dropout)
        self.forwards = nn.ModuleList(nn.LSTM(w, hidden_size, batch_first=True) for w in widths)
        self.backwards = nn.ModuleList(nn.LSTM(w, hidden_size, batch_first=True) for w in widths)

    def forward(self, sentences: Sentences) -> Sentences:
        # (batch, time, inputs) -> (batch, time, 2 * hidden_size)
        vectors, lengths = sentences.vectors, sentences.lengths
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            vectors = self.dropout(vectors)
            from_the_end = reverse(backwards(reverse(vectors, lengths))[0], lengths)
            vectors = torch.cat([forwards(vectors)[0], from_the_end], 2)
        return Sentences(vectors, lengths)


def tanh_classifier(
    inputs: int, width: int, layers: int, classes: int, dropout: float
) -> nn.Sequential:
    """`layers` tanh layers and a linear one that gives logits, with dropout before each."""
    stack: list[nn.Module] = []
    for before, after in pairwise([inputs] + [width] * layers):
        linear = nn.Linear(before, after)
        # Torch's default would shrink the signal at each layer; Glorot's keeps its scale.
        nn.init.xavier_uniform_(linear.weight, nn.init.calculate_gain("tanh"))
        stack += [nn.Dropout(dropout), linear, nn.Tanh()]
    return nn.Sequential(*stack, nn.Dropout(dropout), nn.Linear(width, classes))
