"""The weights of stacked trials: torch's own tensors, padded to one size, in one flat buffer."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from nlitune.models.lstm import CHANNELS, KERNEL
from nlitune.training.engine import Weights
from nlitune.training.fused.architectures import CONVOLUTION, HEAD, Architecture
from nlitune.training.fused.cuda.recurrence import GATE_ORDER
from nlitune.training.fused.layout import Places


@dataclass(frozen=True)
class StackShape:
    """The sizes of a stack. A trial with fewer than `units` has zeros in the rest for good."""

    architecture: Architecture
    embedding_size: int
    units: int
    classes: int

    @cached_property
    def _blocks(self) -> dict[str, tuple[int, int]]:
        """Each weight as (outputs, inputs), and each bias as (1, outputs)."""
        blocks, width, gates = {}, self.embedding_size, 4 * self.units
        if self.architecture.convolves:
            blocks[f"{CONVOLUTION}.weight"] = (CHANNELS, width * KERNEL)
            blocks[f"{CONVOLUTION}.bias"] = (1, CHANNELS)
            width = CHANNELS
        for lstm in self.architecture.lstms:
            blocks[f"{lstm}.weight_ih_l0"] = (gates, width)
            blocks[f"{lstm}.weight_hh_l0"] = (gates, self.units)
            blocks[f"{lstm}.bias_ih_l0"] = blocks[f"{lstm}.bias_hh_l0"] = (1, gates)
        blocks[f"{HEAD}.weight"] = (self.classes, self.architecture.sides * self.units)
        blocks[f"{HEAD}.bias"] = (1, self.classes)
        return blocks

    @property
    def size(self) -> int:
        return sum(map(math.prod, self._blocks.values()))

    def views(self, flat: Tensor) -> Weights:
        """(trials, size) -> a (trials, rows, columns) view for each name."""
        pieces = flat.split([math.prod(block) for block in self._blocks.values()], 1)
        return {
            name: piece.unflatten(1, block)
            for (name, block), piece in zip(self._blocks.items(), pieces, strict=True)
        }

    def places(self, hidden_size: int, device: torch.device) -> Places:
        """Where a trial's tensors lie in its row of the buffer."""
        real = torch.arange(hidden_size)
        gates = (torch.tensor(GATE_ORDER)[:, None] * self.units + real).flatten()
        features = (torch.arange(self.architecture.sides)[:, None] * self.units + real).flatten()
        places = {}
        for name, view in self.views(torch.arange(self.size)[None]).items():
            layer, _, kind = name.rpartition(".")
            place = view[0, 0] if kind.startswith("bias") else view[0]
            if layer in self.architecture.lstms:
                place = place[gates, :hidden_size] if kind == "weight_hh_l0" else place[gates]
            elif kind == "weight":
                place = place[:, features] if layer == HEAD else place.unflatten(1, (-1, KERNEL))
            places[name] = place.to(device)
        return places
