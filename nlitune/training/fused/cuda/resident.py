"""A split that stays on the device, and batches gathered from it there."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nlitune.data.encoded import BLANK, EncodedSplit
from nlitune.training.fused.architectures import Architecture, Indices, packed_sequences

DEPTH_STEP = 8
"""Batches are padded to a multiple of this many words, so that a few graphs cover them all."""

Depths = tuple[int, ...]
"""For each LSTM, the padded length of a batch's sequences."""


@dataclass(frozen=True)
class Padded:
    """What one LSTM reads in a batch."""

    ids: Tensor  # (time, pairs * sides), padded with BLANK
    lengths: Tensor  # (pairs * sides,)


class ResidentSplit:
    """The sequences that an architecture reads, end to end."""

    def __init__(self, architecture: Architecture, split: EncodedSplit, device: torch.device):
        lstms = packed_sequences(architecture, split)
        self._sequences = [
            [torch.from_numpy(x).to(device, torch.int64) for x in (s.ids, s.offsets, s.lengths)]
            for s in lstms
        ]
        self._longest = np.column_stack([s.lengths.max(1) for s in lstms])  # on the host
        self.labels = torch.from_numpy(split.labels).to(device)

    def by_length(self) -> Indices:
        return np.argsort(self._longest.sum(1), kind="stable")

    def depths(self, rows: Indices) -> Depths:
        longest = self._longest[rows].max(0)
        return tuple((longest + -longest % DEPTH_STEP).tolist())

    def gather(self, rows: Tensor, depths: Depths) -> list[Padded]:
        batch = []
        for (ids, starts, lengths), depth in zip(self._sequences, depths, strict=True):
            starts, lengths = (x.index_select(0, rows).flatten() for x in (starts, lengths))
            times = torch.arange(depth, device=rows.device)[:, None]
            words = ids.take((starts + times).clamp(max=len(ids) - 1))
            batch.append(Padded(words.masked_fill_(times >= lengths, BLANK), lengths))
        return batch
