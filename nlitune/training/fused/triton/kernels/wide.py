"""The recurrence for trials of any width: one launch does a time step for all of them.

A program takes one tile and ROWS sequences. A tile's *panel* is the (width, 64) block of recurrent
weights that leads from its trial's units to its gates.
"""

import triton
import triton.language as tl
from triton.language import constexpr

from nlitune.training.fused.triton.kernels.cell import cell_backward, cell_forward
from nlitune.training.fused.triton.kernels.tables import Int, Pointer, program, row_of


@triton.jit(do_not_specialize=["t", "ends"])
def forward(
    clock: Pointer, plan: Pointer, tiles: Pointer, recurrent: Pointer,
    a: Pointer, h: Pointer, c: Pointer, t: Int, ends: Int, slots: Int, units: Int,
    ROWS: constexpr, K: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """Time step t. `a` comes with the inputs' share of the gates, and leaves with the gates."""
    tile = program(0, tiles)
    longest = tl.load(clock) * slots + tl.program_id(1) * ROWS
    if t < tl.load(plan + longest * 4 + 1):
        _, length, first, slot = row_of(plan, longest + tl.arange(0, ROWS))
        _, base, width, panels = row_of(tiles, tile)
        base, panels = tl.multiple_of(base, 16), tl.multiple_of(panels, 64)
        width = tl.multiple_of(width, 16)
        live, row = (t < length)[:, None], (first + t)[:, None]
        after = tl.where(t + 1 < length, first + t + 1, ends + slot)[:, None]
        own, column = tile * 16 + tl.arange(0, 16)[None, :], tl.arange(0, 64)[None, :]
        gates = a + row * (4 * units) + tile * 64 + column
        given = tl.load(gates, live, other=0.0)
        before = tl.load(c + row * units + own, live, other=0.0)
        panel = recurrent + panels + (tile - base // 16) * width * 64
        total = tl.zeros((ROWS, 64), tl.float32)
        for start in range(0, width, K):
            k = start + tl.arange(0, K)
            inside = live & (k < width)[None, :]
            left = tl.load(h + row * units + base + k[None, :], inside, other=0.0)
            right = tl.load(panel + k[:, None] * 64 + column, (k < width)[:, None], other=0.0)
            total = tl.dot(left, right, total, input_precision=PRECISION)
        activated, cell, output = cell_forward(total + given, before)
        tl.store(gates, activated, live)
        tl.store(c + after * units + own, cell, live)
        tl.store(h + after * units + own, output, live)


@triton.jit(do_not_specialize=["t", "ends"])
def backward(
    clock: Pointer, plan: Pointer, tiles: Pointer, recurrent: Pointer,
    a: Pointer, c: Pointer, dh_end: Pointer, dc: Pointer, t: Int, ends: Int, slots: Int, units: Int,
    ROWS: constexpr, IS_LAST_LSTM: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """Time step t: the gates in `a` become their gradients. t = -1 gives the initial state's."""
    tile = program(0, tiles)
    longest = tl.load(clock) * slots + tl.program_id(1) * ROWS
    if t < tl.load(plan + longest * 4 + 1):
        _, length, first, slot = row_of(plan, longest + tl.arange(0, ROWS))
        _, base, width, panels = row_of(tiles, tile)
        base, panels = tl.multiple_of(base, 16), tl.multiple_of(panels, 64)
        width = tl.multiple_of(width, 16)
        live, inner = ((t < length) & (first + t >= first))[:, None], (t + 1 < length)[:, None]
        row, column = (first + t)[:, None], tl.arange(0, 64)
        after = tl.where(t + 1 < length, first + t + 1, ends + slot)[:, None]
        own = tile * 16 + tl.arange(0, 16)[None, :]
        carried = slot[:, None] * units + own
        gates = a + row * (4 * units) + tile * 64 + column[None, :]
        activated = tl.load(gates, live, other=0.0)
        before = tl.load(c + row * units + own, live, other=0.0)
        cell = tl.load(c + after * units + own, live, other=0.0)
        given = tl.load(dh_end + carried, live & ~inner, other=0.0)
        d_cell = tl.load(dc + carried, live & inner if IS_LAST_LSTM else live, other=0.0)
        dh = tl.zeros((ROWS, 16), tl.float32)
        for panel in range(0, width // 16):
            later = a + (row + 1) * (4 * units) + base * 4 + panel * 64 + column[None, :]
            left = tl.load(later, inner, other=0.0)
            place = panels + (panel * width + own - base) * 64 + column[:, None]
            dh = tl.dot(left, tl.load(recurrent + place), dh, input_precision=PRECISION)
        if t < 0:
            tl.store(dh_end + carried, dh, inner)
        else:
            da, d_cell = cell_backward(activated, before, cell, dh + given, d_cell)
            tl.store(gates, da, live)
            tl.store(dc + carried, d_cell, live)


@triton.jit(do_not_specialize=["rows"])
def panel_gradient(
    tiles: Pointer, inputs: Pointer, da: Pointer, out: Pointer, rows: Int, stride: Int, units: Int,
    CONVOLVED: constexpr, K: constexpr, PRECISION: constexpr,
) -> None:  # fmt: skip
    """inputsᵀ da for one tile: of its recurrent weights, or of those that read the convolution."""
    tile = program(0, tiles)
    trial, base, width, panels = row_of(tiles, tile)
    if CONVOLVED:
        base, width, panel = trial * 32, 32, out + tile * 32 * 64
    else:
        base, width = tl.multiple_of(base, 16), tl.multiple_of(width, 16)
        panel = out + tl.multiple_of(panels, 64) + (tile - base // 16) * width * 64
    if tl.program_id(1) * K < width:
        k, column = (tl.program_id(1) * K + tl.arange(0, K))[:, None], tl.arange(0, 64)[None, :]
        total = tl.zeros((K, 64), tl.float32)
        for start in range(0, rows, 64):
            row = (start + tl.arange(0, 64)).to(tile.dtype)
            left = tl.load(inputs + row[None, :] * stride + base + k, k < width, other=0.0)
            right = tl.load(da + row[:, None] * (4 * units) + tile * 64 + column)
            total = tl.dot(left, right, total, input_precision=PRECISION)
        tl.store(panel + k * 64 + column, total, k < width)
