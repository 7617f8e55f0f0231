"""Adam, with torch's default betas and epsilon.

`settings[trial]` = (learning rate, l2, 1 - 0.9 ** steps, 1 - 0.999 ** steps).
"""

import triton
import triton.language as tl
from triton.language import constexpr

from nlitune.training.fused.triton.kernels.tables import Pointer, program, row_of


@triton.jit
def tick(clock: Pointer, steps: Pointer, settings: Pointer) -> None:
    """Count a step for one trial, and move the clock on to the next batch."""
    trial, beta = tl.program_id(0), tl.arange(0, 2)
    if trial == 0:
        tl.store(clock, tl.load(clock) + 1)
    count = tl.load(steps + trial) + 1
    tl.store(steps + trial, count)
    log_beta = tl.where(beta == 0, -0.10536051565782628, -0.0010005003335835344)
    correction = 1 - tl.exp(count.to(tl.float64) * log_beta)
    tl.store(settings + trial * 4 + 2 + beta, correction.to(tl.float32))


@triton.jit
def update(
    clock: Pointer, owners: Pointer, settings: Pointer,
    gradient: Pointer, weights: Pointer, first: Pointer, second: Pointer, BLOCK: constexpr,
) -> None:  # fmt: skip
    at = program(0, clock) * BLOCK + tl.arange(0, BLOCK)
    rate, l2, correction1, correction2 = row_of(settings, tl.load(owners + at))
    weight, m, v = tl.load(weights + at), tl.load(first + at), tl.load(second + at)
    g = tl.load(gradient + at) + l2 * weight
    m += (g - m) * 0.1
    v = v * 0.999 + g * g * 0.001
    tl.store(weights + at, weight - rate / correction1 * m / (tl.sqrt(v / correction2) + 1e-8))
    tl.store(first + at, m)
    tl.store(second + at, v)
