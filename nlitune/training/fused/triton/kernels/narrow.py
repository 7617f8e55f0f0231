"""The recurrence for trials of at most WIDTH units: one launch does every time step.

A program takes one trial and 16 sequences, and keeps their state in registers.
"""

import triton
import triton.language as tl
from triton.language import constexpr

from nlitune.training.fused.triton.kernels.cell import cell_backward, cell_forward
from nlitune.training.fused.triton.kernels.tables import Block, Int, Pointer, row_of


@triton.jit
def _sequences(clock: Pointer, plan: Pointer, slots: Int) -> tuple[Int, Block, Block, Block]:
    """The longest one's length, and each one's length, first row and slot."""
    longest = tl.load(clock) * slots + tl.program_id(1) * 16
    _, length, first, slot = row_of(plan, longest + tl.arange(0, 16)[:, None])
    return tl.load(plan + longest * 4 + 1), length, first, slot


@triton.jit
def _trial(
    trials: Pointer, tiles: Pointer, recurrent: Pointer, WIDTH: constexpr
) -> tuple[Block, Block, Block, Block, Block]:
    """Its units and its gate columns, each with a mask, and its whole recurrent matrix."""
    base, width, _, _ = row_of(trials, tl.program_id(0))
    base, width = tl.multiple_of(base, 16), tl.multiple_of(width, 16)
    panels = tl.multiple_of(tl.load(tiles + base // 16 * 4 + 3), 64)
    k, unit = tl.arange(0, WIDTH)[:, None], tl.arange(0, WIDTH)[None, :]
    column = tl.arange(0, 4 * WIDTH)[None, :]
    place = panels + (column // 64 * width + k) * 64 + column % 64
    matrix = tl.load(recurrent + place, (k < width) & (column < 4 * width), other=0.0)
    return base + unit, unit < width, 4 * base + column, column < 4 * width, matrix


@triton.jit(do_not_specialize=["ends"])
def forward(
    clock: Pointer, plan: Pointer, tiles: Pointer, recurrent: Pointer, trials: Pointer,
    a: Pointer, h: Pointer, c: Pointer, ends: Int, slots: Int, units: Int,
    WIDTH: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    depth, length, first, slot = _sequences(clock, plan, slots)
    own, is_unit, column, is_gate, matrix = _trial(trials, tiles, recurrent, WIDTH)
    output = tl.load(h + first * units + own, (length > 0) & is_unit, other=0.0)
    cell = tl.load(c + first * units + own, (length > 0) & is_unit, other=0.0)
    gates = a + first * (4 * units) + column
    given = tl.load(gates, (length > 0) & is_gate, other=0.0)
    for t in range(0, depth):
        coming = tl.load(gates + (t + 1) * 4 * units, (t + 1 < length) & is_gate, other=0.0)
        total = tl.dot(output, matrix, input_precision=PRECISION)
        activated, cell, output = cell_forward(total + given, cell)
        after = tl.where(t + 1 < length, first + t + 1, ends + slot) * units + own
        tl.store(gates + t * 4 * units, activated, (t < length) & is_gate)
        tl.store(c + after, cell, (t < length) & is_unit)
        tl.store(h + after, output, (t < length) & is_unit)
        given = coming


@triton.jit(do_not_specialize=["ends"])
def backward(
    clock: Pointer, plan: Pointer, tiles: Pointer, recurrent: Pointer, trials: Pointer,
    a: Pointer, c: Pointer, dh_end: Pointer, dc: Pointer, ends: Int, slots: Int, units: Int,
    WIDTH: constexpr, IS_LAST_LSTM: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """The gates in `a` become their gradients, and `dh_end` and `dc` the initial state's."""
    depth, length, first, slot = _sequences(clock, plan, slots)
    own, is_unit, column, is_gate, matrix = _trial(trials, tiles, recurrent, WIDTH)
    matrix, real = tl.trans(matrix), (length > 0) & is_unit
    carried = slot * units + own
    dh = tl.load(dh_end + carried, real, other=0.0)
    if IS_LAST_LSTM:
        d_cell = tl.zeros((16, WIDTH), tl.float32)
    else:
        d_cell = tl.load(dc + carried, real, other=0.0)
    cell = tl.load(c + (ends + slot) * units + own, real, other=0.0)
    gates, cells = a + first * (4 * units) + column, c + first * units + own
    is_longest = (length == depth) & (length > 0)
    activated = tl.load(gates + (depth - 1) * 4 * units, is_longest & is_gate, other=0.0)
    before = tl.load(cells + (depth - 1) * units, is_longest & is_unit, other=0.0)
    for back in range(0, depth):
        t = depth - 1 - back
        live, more = t < length, (t <= length) & (first + t > first)
        next_activated = tl.load(gates + (t - 1) * 4 * units, more & is_gate, other=0.0)
        next_before = tl.load(cells + (t - 1) * units, more & is_unit, other=0.0)
        da, earlier = cell_backward(activated, before, cell, dh, d_cell)
        tl.store(gates + t * 4 * units, da, live & is_gate)
        dh = tl.where(live, tl.dot(da, matrix, input_precision=PRECISION), dh)
        d_cell, cell = tl.where(live, earlier, d_cell), tl.where(live, before, cell)
        activated, before = next_activated, next_before
    tl.store(dh_end + carried, dh, real)
    tl.store(dc + carried, d_cell, real)
