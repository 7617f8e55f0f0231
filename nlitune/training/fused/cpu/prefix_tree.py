"""A batch as a tree of its distinct prefixes, which every trial of a cohort then walks.

An LSTM's state after a prefix depends on that prefix alone, so sentences that begin alike share
nodes, and padding has none. Node 0 is the zero state. The rest are numbered level by level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nlitune.data.encoded import BLANK, EncodedSplit
from nlitune.models.lstm import KERNEL
from nlitune.training.fused.architectures import AFTER, BEFORE, END, Architecture
from nlitune.training.fused.cpu.compiling import IndexTable, Indices, Matrix
from nlitune.training.fused.cpu.panels import to_panels
from nlitune.training.fused.layout import BIASES


class Tree(NamedTuple):
    """The nodes that one LSTM computes. Its arrays count from its own first node, `levels[0]`."""

    levels: Indices  # (depth + 1,), the first node of each level and the end of the last
    parents: Indices  # (nodes,)
    inputs: Indices  # (nodes,), each node's row of the LSTM's input


@dataclass(frozen=True)
class Batch:
    """Some pairs, ready for any trial."""

    trees: list[Tree]  # one for each LSTM
    vectors: list[Matrix]  # for each tree, its distinct words: (words, width + BIASES)
    windows: IndexTable | None  # (nodes, KERNEL), the rows of `vectors` that a convolution reads
    finals: IndexTable  # (pairs, sides), the nodes that the head reads
    labels: Indices  # (pairs,)

    @property
    def nodes(self) -> int:
        return int(self.trees[-1].levels[-1])


def plan_batch(
    architecture: Architecture, split: EncodedSplit, rows: Indices, vectors: NDArray[np.float32]
) -> Batch:
    trees, tables, windows = [], [], None
    finals, first_node = np.zeros(len(rows) * architecture.sides, np.int64), 1
    for ids in architecture.sequences(split, rows):
        # A convolution's output depends on the words ahead, so prefixes must share those too.
        lookahead = AFTER if architecture.convolves else 0
        levels, parents, tokens, finals = _merge_prefixes(ids, finals, first_node, lookahead)
        if architecture.convolves:
            padded = np.pad(ids, ((0, 0), (BEFORE, AFTER)), constant_values=END)
            around = sliding_window_view(np.where(padded == END, BLANK, padded), KERNEL, axis=1)
            words, windows = np.unique(around[tokens], return_inverse=True)
            inputs = np.arange(len(parents))
        else:
            words, inputs = np.unique(ids[tokens], return_inverse=True)
        trees.append(Tree(levels, parents, inputs))
        tables.append(to_panels(np.hstack([vectors[words], np.ones((len(words), BIASES), "f4")])))
        first_node = levels[-1]
    return Batch(trees, tables, windows, finals.reshape(len(rows), -1), split.labels[rows])


def _merge_prefixes(
    ids: IndexTable, roots: Indices, first_node: int, lookahead: int
) -> tuple[Indices, Indices, tuple[Indices, Indices], Indices]:
    """Grow a tree from sequences that start at the nodes `roots`.

    Returns its levels, each node's parent, each node's (sequence, time) in `ids`, and each
    sequence's last node.
    """
    depth = ids.shape[1]
    keys = np.vstack([roots, ids.T])  # (1 + time, sequences)
    order = np.lexsort(keys[::-1])
    keys = keys[:, order]
    # In sorted order, a prefix is new unless the sequence just before it has it too.
    differs = np.ones(keys.shape, bool)
    differs[:, 1:] = np.logical_or.accumulate(keys[:, 1:] != keys[:, :-1])
    real = keys[1:] != END
    new = real & differs[np.minimum(np.arange(1, depth + 1) + lookahead, depth)]
    nodes = np.vstack([keys[0], first_node - 1 + np.cumsum(new).reshape(new.shape)])
    times, places = np.nonzero(new)
    finals = np.empty_like(roots)
    finals[order] = nodes[real.sum(0), np.arange(len(order))]
    levels = first_node + np.searchsorted(times, np.arange(depth + 1))
    return levels, nodes[times, places], (order[places], times), finals
