"""A cohort's weights as one wide layer: the trials' units side by side, in one flat buffer."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from nlitune.data.encoded import EncodedData
from nlitune.models.lstm import CHANNELS, KERNEL
from nlitune.training.engine import State, TrialStart, Weights
from nlitune.training.fused.architectures import CONVOLUTION, HEAD, architecture_of, dropout_rate
from nlitune.training.fused.layout import (
    BIASES,
    Places,
    read_state,
    read_weights,
    round_up,
    write_state,
)
from nlitune.training.fused.triton.stream import upload

TILE = 16
"""Hidden sizes, classes and input columns are padded to a multiple of this."""

CONVOLVED = CHANNELS + BIASES
ADAM_BLOCK = 1024


class WideLayer:
    """The weights, their gradients and Adam's state. `kernels/__init__.py` defines the tables."""

    def __init__(
        self, data: EncodedData, starts: Mapping[int, TrialStart], device: torch.device
    ) -> None:
        self.architecture, self.device = architecture_of(starts), device
        self.configs = {key: start.config for key, start in starts.items()}
        self.updates = {key: start.state.updates for key, start in starts.items()}
        self.embedding_size, self.classes = data.vectors.shape[1], len(data.label_names)
        self.taps = KERNEL if self.architecture.convolves else 1
        self.input_columns = round_up(self.taps * self.embedding_size + BIASES, TILE)
        self.sizes = np.array([self.architecture.hidden_size(start) for start in starts.values()])
        self.dropouts = np.array([dropout_rate(c) for c in self.configs.values()], np.float32)
        self.widths = widths = round_up(self.sizes, TILE)
        self.units = int(widths.sum())
        bases, panels = (lengths.cumsum() - lengths for lengths in (widths, 4 * widths**2))
        thresholds = np.ceil(self.dropouts * 2**24).astype(np.int64)
        self.trials = np.column_stack([bases, widths, self.sizes, thresholds])
        by_trial = np.column_stack([np.arange(len(starts)), bases, widths, panels])
        self.tiles = by_trial.repeat(widths // TILE, 0)

        size = sum(round_up(math.prod(shape), ADAM_BLOCK) for shape in self._shapes().values())
        buffer = torch.zeros(5, size, device=device)
        # `trained` has the weights and Adam's two moments.
        self.trained, self.gradient, self._best = buffer[:3], buffer[3], buffer[4]
        self.weights, self.gradients = self._views(self.trained[0]), self._views(self.gradient)
        # Padding belongs to one more trial, whose learning rate is zero.
        self.owners = torch.full((size,), len(starts), dtype=torch.int32, device=device)
        settings = [(config.learning_rate, config.l2, 1, 1) for config in self.configs.values()]
        self.adam_settings = buffer.new_tensor([*settings, (0, 0, 1, 1)])
        self.adam_steps = torch.tensor([*self.updates.values()], dtype=torch.int64, device=device)
        self._improved = torch.zeros(len(starts) + 1, dtype=torch.bool, device=device)
        self._places: dict[int, Places] = {}
        indices = self._views(torch.arange(size, device=device))
        for (key, start), row in zip(starts.items(), by_trial.tolist(), strict=True):
            self._places[key] = self._find_places(indices, *row)
            write_state(start.state, self._places[key], self.trained)
            for place in self._places[key].values():
                self.owners.index_fill_(0, place.flatten(), row[0])
        if self.architecture.convolves:  # it passes the input's last one on, for the LSTM's biases
            ones = self.weights[CONVOLUTION][KERNEL * self.embedding_size + 1]
            ones.view(-1, CONVOLVED)[:, CHANNELS:].fill_(1)

    def state(self, key: int) -> State:
        return read_state(self.trained, self._places[key], self.updates[key])

    def keep_best(self, keys: Collection[int]) -> None:
        upload(self._improved, np.array([key in keys for key in (*self.configs, None)]))
        improved = self._improved.index_select(0, self.owners)
        torch.where(improved, self.trained[0], self._best, out=self._best)

    def best_weights(self, key: int) -> Weights:
        return read_weights(self._best, self._places[key])

    def only(self, data: EncodedData, keys: Collection[int]) -> "WideLayer":
        """A narrower layer, of these trials."""
        starts = {key: TrialStart(self.configs[key], self.state(key)) for key in keys}
        layer = WideLayer(data, starts, self.device)
        for key in keys:
            for name, weight in self.best_weights(key).items():
                layer._best.put_(layer._places[key][name], weight)
        return layer

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """Each matrix maps its rows to its columns."""
        trials, classes = len(self.trials), round_up(self.classes, TILE)
        shapes: dict[str, tuple[int, ...]] = {
            HEAD: (self.architecture.sides, self.units, classes),
            f"{HEAD}.bias": (trials, classes),
        }
        inputs: tuple[int, ...] = (self.input_columns, 4 * self.units)
        if self.architecture.convolves:
            shapes[CONVOLUTION] = (self.input_columns, CONVOLVED * trials)
            inputs = (len(self.tiles), CONVOLVED, 4 * TILE)
        for lstm in self.architecture.lstms:
            shapes[f"{lstm}.inputs"] = inputs
            shapes[f"{lstm}.recurrent"] = (int(4 * (self.widths**2).sum()),)
        return shapes

    def _views(self, flat: Tensor) -> Weights:
        shapes = self._shapes()
        pieces = flat.split([round_up(math.prod(shape), ADAM_BLOCK) for shape in shapes.values()])
        return {
            name: piece[: math.prod(shape)].view(shape)
            for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
        }

    def _find_places(
        self, indices: Weights, trial: int, base: int, width: int, panels: int
    ) -> Places:
        """Found by viewing a buffer that holds its own indices."""
        size, convolves = int(self.sizes[trial]), self.architecture.convolves

        def as_in_torch(matrix: Tensor) -> Tensor:
            # (inputs, width * 4) -> (4 * size, inputs)
            return matrix.unflatten(1, (-1, 4))[:, :size].permute(2, 1, 0).flatten(0, 1)

        def side_by_side(tiles: Tensor) -> Tensor:
            # (tiles, inputs, 64) -> (inputs, width * 4)
            return tiles.transpose(0, 1).flatten(1)

        head = indices[HEAD][:, base : base + size, : self.classes]
        places = {
            f"{HEAD}.weight": head.flatten(0, 1).T,
            f"{HEAD}.bias": indices[f"{HEAD}.bias"][trial, : self.classes],
        }
        read = CHANNELS if convolves else self.embedding_size
        for lstm in self.architecture.lstms:
            inputs = indices[f"{lstm}.inputs"]
            if convolves:
                inputs = as_in_torch(side_by_side(inputs[base // TILE : (base + width) // TILE]))
            else:
                inputs = as_in_torch(inputs[:, 4 * base : 4 * (base + width)])
            own = indices[f"{lstm}.recurrent"][panels : panels + 4 * width**2]
            recurrent = as_in_torch(side_by_side(own.view(-1, width, 4 * TILE)))
            places[f"{lstm}.weight_ih_l0"] = inputs[:, :read]
            places[f"{lstm}.weight_hh_l0"] = recurrent[:, :size]
            places[f"{lstm}.bias_ih_l0"] = inputs[:, read]
            places[f"{lstm}.bias_hh_l0"] = inputs[:, read + 1]
        if convolves:
            own = indices[CONVOLUTION][:, CONVOLVED * trial :][:, :CHANNELS]
            taps = own[: KERNEL * self.embedding_size].unflatten(0, (KERNEL, -1))
            places[f"{CONVOLUTION}.weight"] = taps.permute(2, 1, 0)
            places[f"{CONVOLUTION}.bias"] = own[KERNEL * self.embedding_size]
        # Clones, so that `indices` is freed.
        return {n: p.clone(memory_format=torch.contiguous_format) for n, p in places.items()}
