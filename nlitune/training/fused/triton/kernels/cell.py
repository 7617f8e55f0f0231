"""One LSTM step and its gradient, on a block of rows. docs/engine.md has the formulas."""

import triton
import triton.language as tl

from nlitune.training.fused.triton.kernels.tables import Block


@triton.jit
def _tanh(x: Block) -> Block:
    # The series keeps the relative error small near zero, where the sigmoid form cancels.
    s = x * x
    series = x * (1 + s * (-1 / 3 + s * (2 / 15 + s * (-17 / 315 + s * (62 / 2835)))))
    return tl.where(s < 0.09, series, 2 * tl.sigmoid(2 * x) - 1)


@triton.jit
def _split_gates(a: Block) -> tuple[Block, Block, Block, Block]:
    ig, fo = tl.split(tl.reshape(a, (a.shape[0], a.shape[1] // 4, 2, 2)))
    i, g = tl.split(ig)
    f, o = tl.split(fo)
    return i, f, g, o


@triton.jit
def _join_gates(i: Block, f: Block, g: Block, o: Block) -> Block:
    return tl.reshape(tl.join(tl.join(i, g), tl.join(f, o)), (i.shape[0], 4 * i.shape[1]))


@triton.jit
def cell_forward(a: Block, before: Block) -> tuple[Block, Block, Block]:
    """The activated gates, and the new c and h."""
    i, f, g, o = _split_gates(a)
    i, f, g, o = tl.sigmoid(i), tl.sigmoid(f), _tanh(g), tl.sigmoid(o)
    cell = f * before + i * g
    return _join_gates(i, f, g, o), cell, o * _tanh(cell)


@triton.jit
def cell_backward(
    activated: Block, before: Block, cell: Block, dh: Block, dc: Block
) -> tuple[Block, Block]:
    """The gradients of the gates' arguments and of the earlier c."""
    i, f, g, o = _split_gates(activated)
    squashed = _tanh(cell)
    dc += dh * o * (1 - squashed * squashed)
    da = _join_gates(
        dc * g * i * (1 - i),
        dc * before * f * (1 - f),
        dc * i * (1 - g * g),
        dh * squashed * o * (1 - o),
    )
    return da, dc * f
