"""Moving a trial's state between torch's named tensors and an engine's flat buffer."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nlitune.training.engine import State, Weights

# torch.optim.Adam's defaults, which the reference engine uses.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8

BIASES = 2
"""An LSTM's input ends in two ones, so that its two biases are two more rows of its weights."""

Count = TypeVar("Count", int, NDArray[np.int64])

Places = Mapping[str, Tensor]
"""For each named tensor, and in its shape, where each of its elements lies in a flat buffer."""


def round_up(count: Count, multiple: int) -> Count:
    return -(-count // multiple) * multiple


def write_state(state: State, places: Places, buffer: Tensor) -> None:
    """Fill a zeroed (3, size) buffer with the weights and Adam's two moments."""
    if {name: weight.shape for name, weight in state.weights.items()} != {
        name: place.shape for name, place in places.items()
    }:
        raise ValueError("The weights are not those of this model on this data.")
    parts = (state.weights, state.first_moments, state.second_moments)
    for flat, tensors in zip(buffer, parts, strict=True):
        for name, tensor in tensors.items():
            flat.put_(places[name], tensor.detach().to(flat))


def read_state(buffer: Tensor, places: Places, updates: int) -> State:
    """A copy of what `write_state` wrote."""
    weights = read_weights(buffer[0], places)
    if not updates:
        return State(weights)
    return State(weights, read_weights(buffer[1], places), read_weights(buffer[2], places), updates)


def read_weights(flat: Tensor, places: Places) -> Weights:
    return {name: flat.take(place) for name, place in places.items()}
