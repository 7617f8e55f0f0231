"""A pass over a split, planned on the host and uploaded at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nlitune.training.fused.architectures import Indices, Sequences
from nlitune.training.fused.layout import round_up

ROW_STEP, DEPTH_STEP = 256, 4
"""A batch's sizes are rounded up to multiples of these, so that a few graphs serve a study."""


class Extent(NamedTuple):
    """How much one LSTM reads in a batch, rounded up."""

    rows: int  # tokens
    depth: int  # the longest sequence's


Shape = tuple[Extent, ...]


@dataclass(frozen=True)
class Plan:
    """The tables `plan` and `spans` of `kernels/__init__.py`, and what the host needs to know."""

    tables: list[Indices]  # for each LSTM: (batches, slots, 4)
    spans: Indices  # (batches, 2)
    order: Indices  # the split's rows, as they are read
    extents: Indices  # (batches, lstms, 2)

    def runs(self, most: int) -> list[tuple[Shape, int]]:
        """The batches as runs of at most `most`: a shape that suits all in it, and how many."""
        batches = len(self.extents)
        if most == 1:
            return [(tuple(map(Extent._make, shape)), 1) for shape in self.extents.tolist()]
        largest = tuple(map(Extent._make, self.extents.max(0).tolist()))
        return [(largest, min(most, batches - done)) for done in range(0, batches, most)]


def plan_pass(lstms: Sequence[Sequences], batches: Sequence[Indices], pairs: int) -> Plan:
    """Plan batches that are padded to `pairs` with empty sequences."""
    order, counts = np.concatenate(batches), np.array([len(rows) for rows in batches])
    real = np.arange(pairs) < counts[:, None]
    rows = np.zeros(real.shape, np.int64)
    rows[real] = order
    tables, extents = [], []
    for sequences in lstms:
        offsets = sequences.offsets.take(rows, 0).reshape(len(batches), -1)
        lengths = (sequences.lengths.take(rows, 0) * real[:, :, None]).reshape(len(batches), -1)
        longest = lengths.max()
        # NumPy sorts small integer types by radix, several times as fast.
        slots = (longest - lengths).astype(np.min_scalar_type(longest)).argsort(1, kind="stable")
        offsets, lengths = (np.take_along_axis(each, slots, 1) for each in (offsets, lengths))
        tables.append(np.stack([offsets, lengths, lengths.cumsum(1) - lengths, slots], -1))
        extents.append([round_up(lengths.sum(1), ROW_STEP), round_up(lengths[:, 0], DEPTH_STEP)])
    spans = np.column_stack([counts.cumsum() - counts, counts])
    return Plan(tables, spans, order, np.transpose(extents, (2, 0, 1)))
