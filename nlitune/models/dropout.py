"""Dropout whose masks any engine can draw again, and dropout that is quick on a CPU."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nlitune.models.checks import check_rates


def draw_keep(generator: np.random.Generator, shape: tuple[int, ...], rate: float) -> NDArray:
    """True where a unit is kept. One draw of many rows equals several draws of fewer."""
    return generator.random(shape, dtype=np.float32) >= rate


class PortableDropout(nn.Module):
    """Inverted dropout that draws from `generator`, which an engine sets for each epoch."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        check_rates(dropout=rate)
        self.rate = rate
        self.generator = np.random.default_rng(0)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return inputs
        keep = torch.from_numpy(draw_keep(self.generator, tuple(inputs.shape), self.rate))
        return inputs * keep.to(inputs.device, non_blocking=True) / (1 - self.rate)


def rate_of(dropout: nn.Module) -> float:
    """What a layer drops as it is now."""
    return dropout.p * dropout.training if isinstance(dropout, nn.Dropout) else 0.0


def drop(inputs: Tensor, rate: float) -> Tensor:
    """Dropout that on a CPU takes four decisions from each random number, where torch takes one."""
    if not rate:
        return inputs
    if not inputs.is_cpu:
        return functional.dropout(inputs, rate)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(inputs.numel() // 4 + 1)
    dropped = min(round(rate * 2**16), 2**16 - 1)
    keep = bits.view(np.uint16)[: inputs.numel()] >= dropped
    scale = np.multiply(keep, np.float32(2**16 / (2**16 - dropped)), dtype=np.float32)
    return inputs * torch.from_numpy(scale).view(inputs.shape)
