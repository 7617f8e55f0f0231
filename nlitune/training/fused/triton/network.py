"""Passes of a wide layer over one split: their buffers, and the launches of a batch in order.

A step allocates nothing, reads nothing back and takes its batch from the device's clock, so a
CUDA graph of it serves every batch of the same shape.
"""

from functools import partial

import numpy as np
import torch
import triton
from torch import Tensor

from nlitune.data.encoded import EncodedSplit
from nlitune.training.fused.architectures import CONVOLUTION, HEAD, packed_sequences
from nlitune.training.fused.layout import round_up
from nlitune.training.fused.triton.dropout import Masks
from nlitune.training.fused.triton.kernels import adam, head, inputs, narrow, wide
from nlitune.training.fused.triton.layer import ADAM_BLOCK, CONVOLVED, TILE, WideLayer
from nlitune.training.fused.triton.plans import ROW_STEP, Extent, Plan, Shape
from nlitune.training.fused.triton.settings import Settings
from nlitune.training.fused.triton.stream import upload

LARGEST_INT32_OFFSET = 2**31 - 2**16
"""A little short of 2³¹, since the masked-off lanes of a block lie past a buffer's end."""


class SplitPass:
    """Room for batches of up to `batch_size` pairs. It trains if it has dropout masks."""

    def __init__(
        self,
        layer: WideLayer,
        vectors: Tensor,
        split: EncodedSplit,
        batch_size: int,
        settings: Settings,
        masks: Masks | None = None,
    ) -> None:
        self.split, self.masks = split, masks
        self.sequences = packed_sequences(layer.architecture, split)
        self._layer, self._vectors = layer, vectors
        # Three products of TF32 halves are as accurate as one in float32, and run on tensor cores.
        self._precision = "tf32" if settings.precision == "tf32" else "tf32x3"
        widest, trials, units = int(layer.widths.max()), len(layer.trials), layer.units
        self._widest = widest
        self.narrow_width = triton.next_power_of_2(widest) if widest <= settings.narrow_units else 0
        self._batch_size = batch_size = min(batch_size, len(split))
        self._chunk = min(64, max(16, triton.next_power_of_2(batch_size)))
        self.pairs = round_up(batch_size, self._chunk)
        self._slots = slots = self.pairs * layer.architecture.sides
        # For each LSTM, the most rows that any batch can have.
        self._ends = [
            round_up(int(np.sort(each.lengths.sum(1))[-batch_size:].sum()), ROW_STEP)
            for each in self.sequences
        ]

        zeros = partial(torch.zeros, device=layer.device)
        self._ids = [torch.from_numpy(each.ids).to(layer.device) for each in self.sequences]
        self._x = [zeros(rows, layer.input_columns) for rows in self._ends]
        self._a = [zeros(rows, 4 * units) for rows in self._ends]
        self._h = [zeros(rows + slots, units) for rows in self._ends]
        self._c = [zeros(rows + slots, units) for rows in self._ends]
        self._y, self._dy = zeros(2, self._ends[0], CONVOLVED * trials * (layer.taps > 1))
        self._dh, self._dc = zeros(2, slots, units)
        self._d_logits = zeros(trials, self.pairs, round_up(layer.classes, TILE))
        self.labels = zeros(len(split), dtype=torch.int64)
        self.scores = zeros(trials, len(split), layer.classes)  # in the plan's order

        batches = triton.cdiv(len(split), batch_size)
        buffers = [*self._ids, *self._x, *self._a, *self._h, self._y, self._d_logits, self.scores]
        sizes = [4 * batches * slots, *map(torch.numel, (*buffers, vectors, layer.gradient))]
        if masks:
            sizes += [masks.bits.numel(), 64 * masks.bits.shape[1]]
        index = torch.int32 if max(sizes) <= LARGEST_INT32_OFFSET else torch.int64
        self._trials = torch.from_numpy(layer.trials).to(layer.device, index)
        self._tiles = torch.from_numpy(layer.tiles).to(layer.device, index)
        self._plans = [zeros(batches, slots, 4, dtype=index) for _ in self._ends]
        self._spans, self._clock = zeros(batches, 2, dtype=index), zeros(1, dtype=index)

    def load(self, plan: Plan) -> None:
        for target, table in zip(self._plans, plan.tables, strict=True):
            upload(target, table)
        upload(self._spans, plan.spans)
        upload(self.labels, self.split.labels[plan.order])

    def rewind(self) -> None:
        self._clock.zero_()

    def mean_losses(self) -> Tensor:
        """Each trial's, over the pass."""
        gold = self.labels[None, :, None].expand(len(self.scores), -1, 1)
        return -self.scores.gather(2, gold).mean((1, 2), dtype=torch.float64)

    def run(self, shape: Shape, steps: int) -> None:
        """Take the next `steps` batches."""
        for _ in range(steps):
            for index, extent in enumerate(shape):
                self._project(index, extent)
                self._recur(index, extent)
            self._classify()
            if not self.masks:
                self._clock.add_(1)
                continue
            for index, extent in reversed(list(enumerate(shape))):
                self._recur_backward(index, extent)
                self._weights_backward(index, extent.rows)
            self._update()

    def _project(self, index: int, extent: Extent) -> None:
        """Set an LSTM's initial state, and the inputs' share of its gates."""
        layer, (rows, depth), x, a = self._layer, extent, self._x[index], self._a[index]
        weights = layer.weights[f"{layer.architecture.lstms[index]}.inputs"]
        # The rows past the last token then add no gradient.
        x[0 if self.narrow_width else rows - ROW_STEP : rows].zero_()
        inputs.gather[self._batch_size * layer.architecture.sides, depth](
            self._clock, self._plans[index], self._ids[index], self._vectors,
            x, self._h[index], self._c[index],
            self._h[0][self._ends[0] :], self._c[0][self._ends[0] :], self._slots, layer.units,
            EMBEDDING=layer.embedding_size, COLUMNS=layer.input_columns, TAPS=layer.taps,
            BLOCK=max(512, triton.next_power_of_2(layer.embedding_size)), CARRIES=index > 0,
        )  # fmt: skip
        if layer.architecture.convolves:
            torch.mm(x[:rows], layer.weights[CONVOLUTION], out=self._y[:rows])
            inputs.convolved_forward[len(layer.tiles), rows // 64](
                self._tiles, self._y, weights, a, self._y.shape[1], layer.units, self._precision
            )
        else:
            torch.mm(x[:rows], weights, out=a[:rows])

    def _recur(self, index: int, extent: Extent) -> None:
        tables, sizes = self._tables(index), (self._ends[index], self._slots, self._layer.units)
        buffers = self._a[index], self._h[index], self._c[index]
        if self.narrow_width:
            narrow.forward[len(self._trials), self._slots // 16](
                *tables, self._trials, *buffers, *sizes,
                WIDTH=self.narrow_width, PRECISION=self._precision, num_stages=1,
            )  # fmt: skip
            return
        block = min(32 if self.masks else 64, self._slots)
        for t in range(extent.depth):
            wide.forward[len(self._tiles), self._slots // block](
                *tables, *buffers, t, *sizes,
                ROWS=block, K=32, PRECISION=self._precision, num_stages=3,
            )  # fmt: skip

    def _classify(self) -> None:
        """The scores and, in training, the head's gradients."""
        layer, masks, sides = self._layer, self.masks, self._layer.architecture.sides
        final = self._h[-1][self._ends[-1] :]
        reads = self._clock, self._spans, self._trials, final, layer.weights[HEAD]
        dropout = (masks.bits, masks.scales, masks.bits.shape[1]) if masks else (None, None, 0)
        sizes = {"PAIRS": self.pairs, "SIDES": sides, "COLUMNS": self._d_logits.shape[2]}
        head.forward[len(self._trials), self.pairs // 16](
            *reads, layer.weights[f"{HEAD}.bias"], self.labels, self.scores, self._d_logits,
            len(self.split), *dropout, layer.units,
            **sizes, CLASSES=layer.classes, TRAINS=bool(masks),
        )  # fmt: skip
        if masks:
            head.backward[len(self._tiles), sides](
                *reads, self._tiles, self._d_logits,
                layer.gradients[HEAD], layer.gradients[f"{HEAD}.bias"], self._dh,
                *dropout, layer.units, **sizes, CHUNK=self._chunk,
            )  # fmt: skip

    def _recur_backward(self, index: int, extent: Extent) -> None:
        tables, sizes = self._tables(index), (self._ends[index], self._slots, self._layer.units)
        buffers = self._a[index], self._c[index], self._dh, self._dc
        options = {"IS_LAST_LSTM": index == len(self._a) - 1, "PRECISION": self._precision}
        if self.narrow_width:
            narrow.backward[len(self._trials), self._slots // 16](
                *tables, self._trials, *buffers, *sizes,
                WIDTH=self.narrow_width, **options, num_stages=1,
            )  # fmt: skip
            return
        block = min(32, self._slots)
        for t in reversed(range(-1 if index else 0, extent.depth)):
            wide.backward[len(self._tiles), self._slots // block](
                *tables, *buffers, t, *sizes, ROWS=block, **options, num_stages=4
            )

    def _weights_backward(self, index: int, rows: int) -> None:
        layer, x, da, precision = self._layer, self._x[index], self._a[index], self._precision
        lstm, gradients, units = layer.architecture.lstms[index], layer.gradients, layer.units
        k = 16 if self.narrow_width else 64
        wide.panel_gradient[len(self._tiles), triton.cdiv(self._widest, k)](
            self._tiles, self._h[index], da, gradients[f"{lstm}.recurrent"], rows, units, units,
            CONVOLVED=False, K=k, PRECISION=precision,
        )  # fmt: skip
        if not layer.architecture.convolves:
            torch.mm(x[:rows].T, da[:rows], out=gradients[f"{lstm}.inputs"])
            return
        stride = self._y.shape[1]
        wide.panel_gradient[len(self._tiles), 1](
            self._tiles, self._y, da, gradients[f"{lstm}.inputs"], rows, stride, units,
            CONVOLVED=True, K=CONVOLVED, PRECISION=precision,
        )  # fmt: skip
        inputs.convolved_backward[len(self._trials), rows // 64](
            self._trials, da, layer.weights[f"{lstm}.inputs"], self._dy, stride, units, precision
        )
        torch.mm(x[:rows].T, self._dy[:rows], out=gradients[CONVOLUTION])

    def _update(self) -> None:
        layer = self._layer
        adam.tick[(len(self._trials),)](
            self._clock, layer.adam_steps, layer.adam_settings, num_warps=1
        )
        adam.update[(len(layer.gradient) // ADAM_BLOCK,)](
            self._clock, layer.owners, layer.adam_settings, layer.gradient, *layer.trained,
            BLOCK=ADAM_BLOCK,
        )  # fmt: skip

    def _tables(self, index: int) -> tuple[Tensor, ...]:
        recurrent = self._layer.weights[f"{self._layer.architecture.lstms[index]}.recurrent"]
        return self._clock, self._plans[index], self._tiles, recurrent
