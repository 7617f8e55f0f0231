"""Stacked LSTMs over padded sequences, forward and backward. docs/engine.md derives both.

Tensors are (trials, time, sequences, units). Steps past a sequence's end are computed, but
nothing reads them and no gradient reaches them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

GATE_ORDER = [1, 2, 3, 0]
"""Where torch's i, f, g, o lie here. In the order o, i, f, g the three sigmoids are adjacent,
and so are the three gates that act through the cell, so each trio takes one launch."""

Pair = tuple[Tensor, Tensor]
"""h and c, or their gradients: each (trials, sequences, units)."""


@dataclass(frozen=True)
class Trace:
    """What the forward pass leaves for the backward pass."""

    gates: Tensor  # (trials, time, sequences, 4 * units)
    hidden: Tensor  # (trials, 1 + time, sequences, units), from the initial state on
    cells: Tensor
    ends: Tensor  # (trials, 1, sequences, units), each sequence's length

    def final(self) -> Pair:
        return self.hidden.gather(1, self.ends)[:, 0], self.cells.gather(1, self.ends)[:, 0]


def forward(projected: Tensor, recurrent: Tensor, lengths: Tensor, start: Pair | None) -> Trace:
    """`projected` is the input's share of the gates, and is overwritten with the gates."""
    trials, depth, sequences, _ = projected.shape
    units = recurrent.shape[2]
    hidden, cells = projected.new_zeros(2, trials, 1 + depth, sequences, units)
    if start is not None:
        hidden[:, 0], cells[:, 0] = start
    for time, gates in enumerate(projected.unbind(1)):
        gates.baddbmm_(hidden[:, time], recurrent.mT)
        o, i, f, g = gates.chunk(4, -1)
        gates[..., : 3 * units].sigmoid_()
        cell = cells[:, time + 1].addcmul_(f, cells[:, time]).addcmul_(i, g.tanh_())
        hidden[:, time + 1].addcmul_(o, cell.tanh())
    ends = lengths[:, None].expand(trials, 1, sequences, units)
    return Trace(projected, hidden, cells, ends)


def backward(trace: Trace, recurrent: Tensor, d_final: Pair) -> tuple[Tensor, Pair]:
    """The gradients of the gates' arguments and of the initial state."""
    d_hidden, d_cells = (
        torch.zeros_like(trace.hidden).scatter_(1, trace.ends, d[:, None]) for d in d_final
    )
    # Whatever does not depend on a later step is computed for all steps at once.
    o, i, f, g = trace.gates.chunk(4, -1)
    s = trace.cells[:, 1:].tanh()
    through_output = o * (1 - s * s)
    d_gates = torch.stack(
        [s * o * (1 - o), g * i * (1 - i), trace.cells[:, :-1] * f * (1 - f), i * (1 - g * g)], -2
    )
    for time in reversed(range(d_gates.shape[1])):
        dh = d_hidden[:, time + 1]
        dc = d_cells[:, time + 1].addcmul_(dh, through_output[:, time])
        d_gates[:, time, :, 0].mul_(dh)
        d_gates[:, time, :, 1:].mul_(dc[:, :, None])
        d_cells[:, time].addcmul_(dc, f[:, time])
        d_hidden[:, time].baddbmm_(d_gates[:, time].flatten(2), recurrent)
    return d_gates.flatten(3), (d_hidden[:, 0], d_cells[:, 0])
