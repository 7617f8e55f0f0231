"""What an LSTM reads: word vectors, or for `cnn` each trial's 30 channels and two ones."""

import triton
import triton.language as tl
from triton.language import constexpr

from nlitune.training.fused.triton.kernels.tables import Int, Pointer, program, row_of


@triton.jit
def gather(
    clock: Pointer, plan: Pointer, ids: Pointer, vectors: Pointer,
    x: Pointer, h: Pointer, c: Pointer, h_start: Pointer, c_start: Pointer, slots: Int, units: Int,
    EMBEDDING: constexpr, COLUMNS: constexpr, TAPS: constexpr, BLOCK: constexpr, CARRIES: constexpr,
) -> None:  # fmt: skip
    """One token's row of `x`: its window of vectors, then two ones for the biases.

    A sequence's first token also gets its initial state: zero, or one that it CARRIES over.
    """
    offset, length, first, slot = row_of(plan, tl.load(clock) * slots + tl.program_id(0))
    t = tl.program_id(1)
    if t < length:
        e = tl.arange(0, BLOCK)
        row = x + (first + t) * COLUMNS
        for tap in tl.static_range(TAPS):
            at = t + tap - (TAPS - 1) // 2
            word = tl.load(ids + offset + at, (at >= 0) & (at < length), other=0).to(offset.dtype)
            vector = tl.load(vectors + word * EMBEDDING + e, e < EMBEDDING)
            tl.store(row + tap * EMBEDDING + e, vector, e < EMBEDDING)
        tl.store(row + TAPS * EMBEDDING + tl.arange(0, 2), 1.0)
        if t == 0:
            for start in range(0, units, BLOCK):
                unit = start + e
                here, real = first * units + unit, unit < units
                if CARRIES:
                    tl.store(h + here, tl.load(h_start + slot * units + unit, real), real)
                    tl.store(c + here, tl.load(c_start + slot * units + unit, real), real)
                else:
                    tl.store(h + here, 0.0, real)
                    tl.store(c + here, 0.0, real)


@triton.jit
def convolved_forward(
    tiles: Pointer, y: Pointer, weights: Pointer, a: Pointer, stride: Int, units: Int,
    PRECISION: constexpr,
) -> None:  # fmt: skip
    """The share of one tile's gates that comes from its trial's columns of the convolution `y`."""
    tile, k = program(0, tiles), tl.arange(0, 32)
    row, column = (program(1, tiles) * 64 + tl.arange(0, 64))[:, None], tl.arange(0, 64)[None, :]
    left = tl.load(y + row * stride + tl.load(tiles + tile * 4) * 32 + k[None, :])
    right = tl.load(weights + (tile * 32 + k[:, None]) * 64 + column)
    share = tl.dot(left, right, input_precision=PRECISION)
    tl.store(a + row * (4 * units) + tile * 64 + column, share)


@triton.jit
def convolved_backward(
    trials: Pointer, da: Pointer, weights: Pointer, dy: Pointer, stride: Int, units: Int,
    PRECISION: constexpr,
) -> None:  # fmt: skip
    """The gradient of one trial's columns of the convolution."""
    trial, k = tl.program_id(0), tl.arange(0, 32)[None, :]
    base, width, _, _ = row_of(trials, trial)
    row, column = (program(1, trials) * 64 + tl.arange(0, 64))[:, None], tl.arange(0, 64)
    total = tl.zeros((64, 32), tl.float32)
    for tile in range(base // 16, (base + width) // 16):
        left = tl.load(da + row * (4 * units) + tile * 64 + column[None, :])
        right = tl.load(weights + (tile * 32 + k) * 64 + column[:, None])
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(dy + row * stride + trial * 32 + k, total)
