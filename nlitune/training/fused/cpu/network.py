"""One trial's forward and backward pass over a batch, as a sequence of kernels."""

from collections.abc import Sequence

import numpy as np

from nlitune.models.lstm import CHANNELS, KERNEL
from nlitune.training.fused.cpu import layers, recurrence
from nlitune.training.fused.cpu.compiling import IndexTable, Matrix, Table
from nlitune.training.fused.cpu.panels import aligned_zeros, matrix_shape
from nlitune.training.fused.cpu.prefix_tree import Batch
from nlitune.training.fused.cpu.products import multiply, multiply_transposed, transpose
from nlitune.training.fused.cpu.recurrence import Nodes, clear
from nlitune.training.fused.cpu.weights import Shape, Views
from nlitune.training.fused.layout import BIASES


def _matrix(rows: int, columns: int) -> Matrix:
    return aligned_zeros(*matrix_shape(rows, columns))


class TreePass:
    """A trial's weights, and room for the activations of any one of `batches`."""

    def __init__(self, shape: Shape, weights: Views, batches: Sequence[Batch]) -> None:
        self._shape, self._weights = shape, weights
        # Odd counts of rows, so that the panels do not compete for the same sets of the cache.
        nodes = max(batch.nodes for batch in batches) | 1
        words = max(table.shape[1] for batch in batches for table in batch.vectors) | 1
        pairs = max(len(batch.labels) for batch in batches)
        units, gates = shape.units, 4 * shape.units
        self._nodes = Nodes(*(_matrix(nodes, width) for width in (*[units] * 4, gates)))
        self._d_hidden, self._d_cells = _matrix(nodes, units), _matrix(nodes, units)
        self._recurrent_transposed = _matrix(gates, units)
        self._features = np.empty((pairs, shape.features), np.float32)
        self._scores = np.empty((pairs, shape.classes), np.float32)
        # `_projected` and `_taps` are dead after the forward pass, and then hold their gradients.
        self._projected = _matrix(nodes if shape.architecture.convolves else words, gates)
        if shape.architecture.convolves:
            self._taps = _matrix(words, KERNEL * layers.TAP)
            self._convolved = _matrix(nodes, CHANNELS + BIASES)
            self._inputs_transposed = _matrix(gates, CHANNELS)

    def forward(self, batch: Batch, scale: Table) -> Table:
        """The log-probabilities, valid until the next call. `scale` multiplies the features."""
        weights = self._weights
        for index, tree in enumerate(batch.trees):
            if batch.windows is not None:
                vectors = batch.vectors[index]
                multiply(self._taps, vectors, weights.taps, 0, vectors.shape[1])
                layers.convolve(self._convolved, self._taps, weights.taps_bias, batch.windows)
            inputs, rows = self._inputs(batch, index)
            multiply(self._projected, inputs, weights.inputs[index], 0, rows)
            recurrence.forward(tree, self._projected, weights.recurrent[index], self._nodes)
        layers.classify(
            self._scores, self._features, self._nodes.hidden, batch.finals, scale, weights.head
        )
        return self._scores[: len(batch.labels)]

    def backward(self, batch: Batch, scale: Table, gradients: Views) -> float:
        """After `forward`: set the gradients of the mean loss, and return the summed loss."""
        weights, nodes, d_projected = self._weights, self._nodes, self._projected
        clear(self._d_hidden, batch.nodes)
        clear(self._d_cells, batch.nodes)
        loss = layers.classify_backward(
            self._scores,
            self._features,
            self._d_hidden,
            batch.finals,
            scale,
            weights.head,
            gradients.head,
            batch.labels,
        )
        for index, tree in reversed(list(enumerate(batch.trees))):
            inputs, rows = self._inputs(batch, index)
            clear(d_projected, rows)
            transpose(self._recurrent_transposed, weights.recurrent[index], self._shape.hidden_size)
            recurrence.backward(
                tree, self._recurrent_transposed, nodes, self._d_hidden, self._d_cells, d_projected
            )
            multiply_transposed(gradients.inputs[index], inputs, d_projected, 0, rows)
            # The first LSTM's first level follows the zero state, and adds nothing.
            first, last = tree.levels[0 if index else 1], tree.levels[-1]
            multiply_transposed(
                gradients.recurrent[index], nodes.previous, nodes.gates, first, last
            )
        if batch.windows is not None:
            self._convolution_backward(batch.vectors[0], batch.windows, gradients)
        return loss

    def _inputs(self, batch: Batch, index: int) -> tuple[Matrix, int]:
        """What an LSTM reads, and how many rows that has."""
        if batch.windows is not None:
            return self._convolved, len(batch.windows)
        return batch.vectors[index], batch.vectors[index].shape[1]

    def _convolution_backward(self, vectors: Matrix, windows: IndexTable, gradients: Views) -> None:
        d_projected, d_convolved, d_taps = self._projected, self._convolved, self._taps
        words = vectors.shape[1]
        transpose(self._inputs_transposed, self._weights.inputs[0], CHANNELS)
        multiply(d_convolved, d_projected, self._inputs_transposed, 0, len(windows))
        clear(d_taps, words)
        layers.convolve_backward(d_convolved, d_taps, gradients.taps_bias, windows)
        multiply_transposed(gradients.taps, vectors, d_taps, 0, words)
