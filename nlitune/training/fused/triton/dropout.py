"""An epoch's dropout masks, drawn on the device and equal to those of `models/dropout.py`.

NumPy's PCG64 steps a 128-bit state as state * MULTIPLIER + increment, and gets two float32 draws
from each step. Any number of steps is one such product too, so each 64 draws are made at once.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor
from triton.language import constexpr

from nlitune.training.fused.triton.kernels.tables import Block, Int, Pointer, row_of
from nlitune.training.fused.triton.layer import WideLayer
from nlitune.training.fused.triton.stream import upload

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
WORDS_IN_A_PROGRAM = 128


class Masks:
    """A bit for each of each trial's features in each of `pairs` pairs: 1 where it is kept."""

    def __init__(self, layer: WideLayer, pairs: int) -> None:
        device, trials = layer.device, len(layer.trials)
        needed = -(-layer.sizes * layer.architecture.sides * pairs // 64)
        self.bits = torch.zeros(trials, int(needed.max()), dtype=torch.int64, device=device)
        self.scales = torch.from_numpy(1 / (1 - layer.dropouts)).to(device)
        self._trials, self._needed, self._multiplier, self._seeds = (
            torch.from_numpy(table).to(device)
            for table in (layer.trials, needed, _halves([MULTIPLIER]), _halves([0, 0] * trials))
        )

    def draw(self, seeds: NDArray[np.uint64]) -> None:
        """Queue the drawing, from the result of `generator_states`."""
        upload(self._seeds, seeds)
        trials, words = self.bits.shape
        jumps = _jumps(triton.next_power_of_2(words), self.bits.device)
        _draw[triton.cdiv(words, WORDS_IN_A_PROGRAM), trials](
            self._seeds, jumps, self._multiplier, self._trials, self._needed,
            self.bits, words, WORDS_IN_A_PROGRAM,
        )  # fmt: skip


def generator_states(seeds: Sequence[int]) -> NDArray[np.uint64]:
    """The state and the increment with which `default_rng` starts from each seed."""
    states = [np.random.PCG64(seed).state["state"] for seed in seeds]
    return _halves(number for state in states for number in (state["state"], state["inc"]))


def _halves(numbers: Iterable[int]) -> NDArray[np.uint64]:
    return np.fromiter((half for number in numbers for half in divmod(number, 2**64)), np.uint64)


@cache
def _jumps(words: int, device: torch.device) -> Tensor:
    """Row k is (a, c), such that after 32 k steps the state is a * state + c * increment."""
    a32, c32 = pow(MULTIPLIER, 32, 2**128), sum(pow(MULTIPLIER, k, 2**128) for k in range(32))
    a, c, table = 1, 0, []
    for _ in range(words):
        table += [a, c]
        a, c = a * a32 % 2**128, (c * a32 + c32) % 2**128
    return torch.from_numpy(_halves(table)).to(device)


@triton.jit
def _times_plus(
    a_high: Block, a_low: Block, b_high: Block, b_low: Block, c_high: Block, c_low: Block
) -> tuple[Block, Block]:
    """a * b + c in 128 bits."""
    low = a_low * b_low + c_low
    carry = (low < c_low).to(tl.uint64)
    return tl.umulhi(a_low, b_low) + a_high * b_low + a_low * b_high + c_high + carry, low


@triton.jit(do_not_specialize=["words"])
def _draw(
    seeds: Pointer, jumps: Pointer, multiplier: Pointer, trials: Pointer, needed: Pointer,
    bits: Pointer, words: Int, WORDS: constexpr,
) -> None:  # fmt: skip
    trial, first = tl.program_id(1).to(tl.int64), tl.program_id(0).to(tl.int64) * WORDS
    if first < tl.load(needed + trial):
        word, zero = first + tl.arange(0, WORDS), tl.zeros((WORDS,), tl.uint64)
        s_high, s_low, i_high, i_low = row_of(seeds, trial + word * 0)
        a_high, a_low, c_high, c_low = row_of(jumps, tl.minimum(word, words - 1))
        m_high, m_low = tl.load(multiplier + word * 0), tl.load(multiplier + 1 + word * 0)
        threshold = tl.load(trials + trial * 4 + 3).to(tl.uint64)
        high, low = _times_plus(c_high, c_low, i_high, i_low, zero, zero)
        high, low = _times_plus(a_high, a_low, s_high, s_low, high, low)
        kept = zero
        for _ in range(32):
            high, low = _times_plus(high, low, m_high, m_low, i_high, i_low)
            mixed, turn = high ^ low, high >> 58
            output = (mixed >> turn) | (mixed << ((64 - turn) & 63))
            # A draw is the top 24 bits of a half of the output, the lower half first.
            one, two = ((output << 32) >> 40) >= threshold, (output >> 40) >= threshold
            kept = (kept >> 2) | (one.to(tl.uint64) << 62) | (two.to(tl.uint64) << 63)
        tl.store(bits + trial * words + word, kept.to(tl.int64, bitcast=True), word < words)
