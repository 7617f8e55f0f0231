"""Dropout whose masks any engine can draw again, on any device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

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
        return inputs * keep.to(inputs.device) / (1 - self.rate)
