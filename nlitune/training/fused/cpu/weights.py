"""A trial's weights as the kernels read them: views of one flat buffer."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from nlitune.models.lstm import CHANNELS, KERNEL
from nlitune.training.fused.architectures import CONVOLUTION, HEAD, Architecture
from nlitune.training.fused.cpu.layers import TAP
from nlitune.training.fused.cpu.panels import LANES, PANEL, from_panels, matrix_shape
from nlitune.training.fused.layout import BIASES, Places, round_up


@dataclass(frozen=True)
class Views:
    """Weights, or their gradients. Each matrix maps its rows to its columns."""

    inputs: list[NDArray]  # for each LSTM: (width + BIASES, 4 * units)
    recurrent: list[NDArray]  # for each LSTM: (hidden_size, 4 * units)
    taps: NDArray  # (width, KERNEL * TAP); empty without a convolution
    taps_bias: NDArray  # (1, TAP)
    head: NDArray  # (classes, features + 1), not in panels


@dataclass(frozen=True)
class Shape:
    """The sizes of a trial.

    Units that pad the hidden size have zero weights, so their output and every gradient that
    they touch are zero, and the weights stay zero.
    """

    architecture: Architecture
    embedding_size: int
    hidden_size: int
    classes: int

    @property
    def units(self) -> int:
        return round_up(self.hidden_size, LANES)

    @property
    def features(self) -> int:
        return self.architecture.sides * self.hidden_size

    @cached_property
    def _blocks(self) -> list[tuple[int, ...]]:
        lstms, convolves = len(self.architecture.lstms), self.architecture.convolves
        width = CHANNELS if convolves else self.embedding_size
        return [
            *[matrix_shape(width + BIASES, 4 * self.units)] * lstms,
            *[matrix_shape(self.hidden_size, 4 * self.units)] * lstms,
            matrix_shape(self.embedding_size * convolves, KERNEL * TAP),
            matrix_shape(int(convolves), TAP),
            (self.classes, self.features + 1),
        ]

    @property
    def size(self) -> int:
        return round_up(sum(map(math.prod, self._blocks)), PANEL)

    def views(self, flat: NDArray) -> Views:
        pieces = np.split(flat, np.cumsum([math.prod(block) for block in self._blocks]))
        *matrices, taps, taps_bias, head = map(np.reshape, pieces, self._blocks)
        lstms = len(self.architecture.lstms)
        return Views(matrices[:lstms], matrices[lstms:], taps, taps_bias, head)

    @cached_property
    def places(self) -> Places:
        """Found by viewing a buffer that holds its own indices."""
        views = self.views(np.arange(self.size))
        places = {}
        if self.architecture.convolves:
            taps = from_panels(views.taps)[:, : KERNEL * TAP].reshape(-1, KERNEL, TAP)
            places[f"{CONVOLUTION}.weight"] = taps[:, :, :CHANNELS].transpose(2, 0, 1)
            places[f"{CONVOLUTION}.bias"] = from_panels(views.taps_bias)[0, :CHANNELS]
        gate, unit = np.divmod(np.arange(4 * self.hidden_size), self.hidden_size)
        columns = unit // LANES * 4 * LANES + gate * LANES + unit % LANES
        for index, name in enumerate(self.architecture.lstms):
            inputs = from_panels(views.inputs[index])[:, columns]
            places[f"{name}.weight_ih_l0"] = inputs[:-BIASES].T
            places[f"{name}.weight_hh_l0"] = from_panels(views.recurrent[index])[:, columns].T
            places[f"{name}.bias_ih_l0"], places[f"{name}.bias_hh_l0"] = inputs[-BIASES:]
        places[f"{HEAD}.weight"] = views.head[:, :-1]
        places[f"{HEAD}.bias"] = views.head[:, -1]
        return {name: torch.from_numpy(place.copy()) for name, place in places.items()}
