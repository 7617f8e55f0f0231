"""Dropout, the linear layer and log-softmax. Classes are padded to COLUMNS, and taken 16 at a time.

`bits` holds each trial's dropout mask for the whole epoch, in a row of `words` 64-bit words.
"""

import triton
import triton.language as tl
from triton.language import constexpr

from nlitune.training.fused.triton.kernels.tables import Block, Int, Pointer, program, row_of


@triton.jit
def _kept(
    bits: Pointer, scales: Pointer, words: Int, trial: Int, index: Block, valid: Block
) -> Block:
    """What dropout multiplies a trial's features by, from their places in its stream of draws."""
    word = tl.load(bits + trial * words + index // 64, valid, other=0)
    return ((word >> (index % 64)) & 1).to(tl.float32) * tl.load(scales + trial)


@triton.jit
def _logits(
    trials: Pointer, final: Pointer, weights: Pointer, bias: Pointer,
    bits: Pointer, scales: Pointer, words: Int, units: Int,
    pair: Block, position: Block, real: Block, k: Block,
    SIDES: constexpr, CLASSES: constexpr, COLUMNS: constexpr, TRAINS: constexpr,
) -> Block:  # fmt: skip
    trial = program(0, trials)
    base, width, size, _ = row_of(trials, trial)
    logits = tl.zeros((16, 16), tl.float32) + tl.load(bias + trial * COLUMNS + k)
    for side in tl.static_range(SIDES):
        for start in range(0, width, 64):
            unit = start + tl.arange(0, 64)
            valid = real & (unit < size)[None, :]
            state = (pair * SIDES + side) * units + base + unit[None, :]
            features = tl.load(final + state, valid, other=0.0)
            if TRAINS:
                index = (position * SIDES + side) * size + unit[None, :]
                features *= _kept(bits, scales, words, trial, index, valid)
            place = (side * units + base + unit[:, None]) * COLUMNS + k
            right = tl.load(weights + place, (unit < size)[:, None], other=0.0)
            logits = tl.dot(features, right, logits, input_precision="ieee")
    return tl.where(k < CLASSES, logits, float("-inf"))


@triton.jit(do_not_specialize=["words", "total"])
def forward(
    clock: Pointer, spans: Pointer, trials: Pointer, final: Pointer, weights: Pointer,
    bias: Pointer, labels: Pointer, scores: Pointer, d_logits: Pointer, total: Int,
    bits: Pointer, scales: Pointer, words: Int, units: Int,
    PAIRS: constexpr, SIDES: constexpr, CLASSES: constexpr, COLUMNS: constexpr, TRAINS: constexpr,
) -> None:  # fmt: skip
    """Log-probabilities of 16 pairs for one trial, and the gradient of its mean loss."""
    trial, span = program(0, trials), spans + tl.load(clock) * 2
    pair, k = (program(1, trials) * 16 + tl.arange(0, 16))[:, None], tl.arange(0, 16)[None, :]
    position, count = tl.load(span) + pair, tl.load(span + 1)
    real = pair < count
    logits = tl.zeros((16, 16), tl.float32)
    highest, mass = tl.full((16,), float("-inf"), tl.float32), tl.zeros((16,), tl.float32)
    for start in range(0, COLUMNS, 16):
        logits = _logits(
            trials, final, weights, bias, bits, scales, words, units,
            pair, position, real, start + k, SIDES, CLASSES, COLUMNS, TRAINS,
        )  # fmt: skip
        higher = tl.maximum(highest, tl.max(logits, 1))
        mass = mass * tl.exp(highest - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        highest = higher
    for start in range(0, COLUMNS, 16):
        label = start + k
        if COLUMNS > 16:
            logits = _logits(
                trials, final, weights, bias, bits, scales, words, units,
                pair, position, real, label, SIDES, CLASSES, COLUMNS, TRAINS,
            )  # fmt: skip
        score = logits - highest[:, None] - tl.log(mass)[:, None]
        place = (trial * total + position) * CLASSES + label
        tl.store(scores + place, score, real & (label < CLASSES))
        if TRAINS:
            gold = (tl.load(labels + position, real, other=-1) == label).to(tl.float32)
            gradient = tl.where(real, tl.exp(score) - gold, 0.0) / count
            tl.store(d_logits + (trial * PAIRS + pair) * COLUMNS + label, gradient)


@triton.jit(do_not_specialize=["words"])
def backward(
    clock: Pointer, spans: Pointer, trials: Pointer, final: Pointer, weights: Pointer,
    tiles: Pointer, d_logits: Pointer, d_weights: Pointer, d_bias: Pointer, dh_end: Pointer,
    bits: Pointer, scales: Pointer, words: Int, units: Int,
    PAIRS: constexpr, SIDES: constexpr, COLUMNS: constexpr, CHUNK: constexpr,
) -> None:  # fmt: skip
    """For one tile on one side: the gradients of its weights, and then of its final outputs."""
    tile, side, span = program(0, tiles), program(1, tiles), spans + tl.load(clock) * 2
    trial, base, _, _ = row_of(tiles, tile)
    size, earlier, count = tl.load(trials + trial * 4 + 2), tl.load(span), tl.load(span + 1)
    k = tl.arange(0, 16)
    own, chunk = tile * 16 + k, tl.arange(0, CHUNK)[:, None].to(tile.dtype)
    unit, place = (own - base)[None, :], (side * units + own[:, None]) * COLUMNS + k[None, :]
    d_logits += trial * PAIRS * COLUMNS + k[None, :]
    for label in range(0, COLUMNS, 16):
        d_weight, d_sum = tl.zeros((16, 16), tl.float32), tl.zeros((16,), tl.float32)
        for start in range(0, PAIRS, CHUNK):
            pair = start + chunk
            valid = (pair < count) & (unit < size)
            index = ((earlier + pair) * SIDES + side) * size + unit
            features = tl.load(final + (pair * SIDES + side) * units + own[None, :], valid, other=0)
            features *= _kept(bits, scales, words, trial, index, valid)
            d = tl.load(d_logits + pair * COLUMNS + label)
            d_weight = tl.dot(tl.trans(features), d, d_weight, input_precision="ieee")
            d_sum += tl.sum(d, 0)
        tl.store(d_weights + place + label, d_weight)
        if (side == 0) & (tile * 16 == base):
            tl.store(d_bias + trial * COLUMNS + label + k, d_sum)
    for start in range(0, PAIRS, CHUNK):
        pair, dh = start + chunk, tl.zeros((CHUNK, 16), tl.float32)
        for label in range(0, COLUMNS, 16):
            right = tl.trans(tl.load(weights + place + label))
            d = tl.load(d_logits + pair * COLUMNS + label)
            dh = tl.dot(d, right, dh, input_precision="ieee")
        index = ((earlier + pair) * SIDES + side) * size + unit
        dh *= _kept(bits, scales, words, trial, index, (pair < count) & (unit < size))
        tl.store(dh_end + (pair * SIDES + side) * units + own[None, :], dh)
