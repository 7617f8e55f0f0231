"""A batch with no padding: its tokens lie end to end, as (tokens, width).

Attention alone pads, in groups of similar length.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlitune.data.frozen import Rows
from nlitune.models.tokenizing import Tokens

GROUP_COST = 1500
"""On a CPU, one more group costs about as much as this many attention scores in each head."""
ROUND_TO = 16
"""A batch is filled up to a multiple of so many tokens, which nothing reads. Each new shape of
product has a kernel compiled for it, and the kernels of a thousand shapes take a gigabyte."""


class Group(NamedTuple):
    """Neighbouring sequences of a batch, as attention pads them."""

    places: Tensor  # (sequences * longest,): the token that each place holds, or any in padding
    real: Tensor  # (the group's tokens,): the places that are no padding
    bias: Tensor  # (sequences, 1, 1, longest): minus infinity in padding


class Batch:
    """Some pairs, shortest first, with their tokens end to end."""

    def __init__(self, tokens: Tokens, rows: Rows, device: torch.device) -> None:
        offsets = tokens.words.offsets
        lengths = offsets[rows + 1] - offsets[rows]
        order = np.argsort(lengths, kind="stable")
        rows, lengths = rows[order], lengths[order]
        starts = np.cumsum(lengths) - lengths
        self.rows, self.lengths, self.device = rows, lengths, device
        self.size = int(lengths.sum())
        filling = (0, -self.size % ROUND_TO)
        positions = np.arange(self.size) - np.repeat(starts, lengths)
        self.positions = np.pad(positions, filling)
        self.source = np.pad(positions + np.repeat(offsets[rows], lengths), filling)  # in `tokens`
        self.unsorted = self.tensor(np.argsort(order))
        self.firsts = self.tensor(starts)
        self.whole = self._group(starts, lengths)
        # On a GPU the padded scores cost less than launching more kernels would.
        cuts = _cuts(lengths) if device.type == "cpu" else []
        self.groups = list(map(self._group, np.split(starts, cuts), np.split(lengths, cuts)))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _group(self, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Group:
        steps = np.arange(lengths[-1])
        real = steps < lengths[:, None]
        bias = np.where(real, 0, -np.inf).astype(np.float32)[:, None, None]
        places = (starts[:, None] + steps * real).ravel()
        return Group(*map(self.tensor, (places, np.flatnonzero(real), bias)))


def _cuts(lengths: NDArray[np.int64]) -> list[int]:
    """Where to divide sorted lengths, for as long as a cut saves more padding than it costs."""
    savings = np.arange(1, len(lengths) + 1) * (lengths[-1] ** 2 - lengths**2)
    if savings.max() <= GROUP_COST:
        return []
    cut = int(savings.argmax()) + 1
    return [*_cuts(lengths[:cut]), cut, *(cut + later for later in _cuts(lengths[cut:]))]
