"""The kernels around the recurrence: the convolution, the head and Adam."""

import math

import numpy as np

from nlitune.models.lstm import CHANNELS, KERNEL
from nlitune.training.fused.cpu.compiling import (
    Floats,
    IndexTable,
    Indices,
    Matrix,
    Table,
    kernel,
)
from nlitune.training.fused.cpu.panels import LANES, PANEL
from nlitune.training.fused.cpu.prefix_tree import BIASES
from nlitune.training.fused.cpu.simd import add, load, splat, store
from nlitune.training.fused.layout import BETA1, BETA2, EPSILON, round_up

TAP = round_up(CHANNELS, LANES)
"""The columns that each tap of the convolution takes."""


@kernel
def convolve(features: Matrix, taps: Matrix, bias: Matrix, windows: IndexTable) -> None:
    """Sum each window's taps. `taps` is each word times each tap's weights."""
    for row in range(len(windows)):
        for channel in range(0, TAP, LANES):
            total = load(bias, 0, channel)
            for tap in range(KERNEL):
                total = total + load(taps, windows[row, tap], tap * TAP + channel)
            store(features, row, channel, total)
        for channel in range(CHANNELS, CHANNELS + BIASES):
            features[channel // PANEL, row, channel % PANEL] = 1


@kernel
def convolve_backward(
    d_features: Matrix, d_taps: Matrix, d_bias: Matrix, windows: IndexTable
) -> None:
    """Add to the gradient of `taps`, and set that of the bias."""
    for channel in range(0, TAP, LANES):
        total = splat(0.0)
        for row in range(len(windows)):
            gradient = load(d_features, row, channel)
            total = total + gradient
            for tap in range(KERNEL):
                add(d_taps, windows[row, tap], tap * TAP + channel, gradient)
        store(d_bias, 0, channel, total)


@kernel
def classify(
    scores: Table, features: Table, hidden: Matrix, finals: IndexTable, scale: Table, head: Table
) -> None:
    """Set each pair's log-probabilities. `scale` is the dropout mask, and `head` ends in biases."""
    width = features.shape[1]
    units = width // finals.shape[1]
    for pair in range(len(finals)):
        for side in range(finals.shape[1]):
            for unit in range(units):
                at = side * units + unit
                output = hidden[unit // PANEL, finals[pair, side], unit % PANEL]
                features[pair, at] = output * scale[pair, at]
        top = np.float32(-np.inf)
        for label in range(len(head)):
            logit = head[label, width]
            for at in range(width):
                logit += head[label, at] * features[pair, at]
            scores[pair, label] = logit
            top = max(top, logit)
        total = 0.0
        for label in range(len(head)):
            total += math.exp(scores[pair, label] - top)
        for label in range(len(head)):
            scores[pair, label] = scores[pair, label] - top - math.log(total)


@kernel
def classify_backward(
    scores: Table,
    features: Table,
    d_hidden: Matrix,
    finals: IndexTable,
    scale: Table,
    head: Table,
    d_head: Table,
    labels: Indices,
) -> float:
    """Start the gradient of the mean loss, and return the summed loss. Overwrites `features`."""
    pairs, width = len(finals), features.shape[1]
    units = width // finals.shape[1]
    for label in range(len(head)):
        for at in range(width + 1):
            d_head[label, at] = 0
    loss = 0.0
    for pair in range(pairs):
        loss -= scores[pair, labels[pair]]
        for label in range(len(head)):
            d_logit = np.float32((math.exp(scores[pair, label]) - (label == labels[pair])) / pairs)
            scores[pair, label] = d_logit
            d_head[label, width] += d_logit
            for at in range(width):
                d_head[label, at] += d_logit * features[pair, at]
        for side in range(finals.shape[1]):
            for unit in range(units):
                at = side * units + unit
                d_feature = np.float32(0)
                for label in range(len(head)):
                    d_feature += scores[pair, label] * head[label, at]
                d_output = d_feature * scale[pair, at]
                d_hidden[unit // PANEL, finals[pair, side], unit % PANEL] += d_output
    return loss


@kernel
def adam(state: Table, gradient: Floats, learning_rate: float, l2: float, step: int) -> None:
    """One step of `torch.optim.Adam` on the rows of `state`: weights, first and second moments."""
    step_size = np.float32(learning_rate / (1 - BETA1**step))
    correction = np.float32(1 / math.sqrt(1 - BETA2**step))
    weights, first, second = state[0], state[1], state[2]
    for at in range(len(gradient)):
        slope = gradient[at] + l2 * weights[at]
        mean = first[at] + np.float32(1 - BETA1) * (slope - first[at])
        square = np.float32(BETA2) * second[at] + np.float32(1 - BETA2) * slope * slope
        first[at], second[at] = mean, square
        weights[at] -= step_size * mean / (np.sqrt(square) * correction + np.float32(EPSILON))
