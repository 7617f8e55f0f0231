"""The fast path: an encoder's forward pass with no padding, on the Hugging Face modules' weights.

Every linear layer sees real tokens only. Where the head reads only the first token, the last layer
is computed for that token alone. `layouts.py` describes each architecture in these terms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nlitune.data.frozen import Known, Outputs, Rows
from nlitune.models.dropout import drop
from nlitune.models.packing import Batch
from nlitune.models.positions import Positions
from nlitune.models.products import Affine
from nlitune.models.tokenizing import Tokens

Step = Callable[[Tensor], Tensor]


class Layer(NamedTuple):
    """One layer as it is in this step, under the same names for every architecture."""

    heads: int
    projections: tuple[Affine, ...]  # of queries, keys and values, apart or as one
    weights_dropout: float
    attended: Affine
    attended_dropout: float
    attention_norm: Step
    expand: Affine
    activation: Step
    contract: Affine
    output_dropout: float
    output_norm: Step
    positions: Positions = Positions()
    norms_first: bool = False  # each norm is on its branch's input, and not on the sum


@dataclass(frozen=True)
class Layout:
    """An architecture. Each function takes its classifier, or that classifier's base model."""

    embed: Callable[[Any, Tokens, Batch], Tensor]  # base -> (tokens, width)
    layer: Callable[[Any, int, Batch], Layer]  # base, index
    head: Callable[[Any, Tensor], Tensor]  # classifier, (pairs, width) -> (pairs, classes)
    # base, (tokens, width) -> (pairs, width). Without it, the head reads the first token.
    pool: Callable[[Any, Tensor, Batch], Tensor] | None = None
    suits: Callable[[Any], bool] = lambda _config: True


@dataclass(frozen=True)
class Packed:
    layout: Layout

    def logits(self, network: Any, tokens: Tokens, rows: Rows, known: Known | None) -> Tensor:
        layout, base, batch = self.layout, network.base_model, Batch(tokens, rows, network.device)
        whole = self._whole_layers(network)
        hidden = self._run(base, tokens, batch, whole, known)
        if layout.pool:
            pooled = layout.pool(base, hidden, batch)
        else:
            pooled = run_last_layer(layout.layer(base, whole, batch), hidden, batch)
        return layout.head(network, pooled)[batch.unsorted]

    def lower(
        self, network: Any, tokens: Tokens, rows: Rows, depth: int, known: Known | None
    ) -> Outputs:
        """`rows` must be in order of length."""
        batch = Batch(tokens, rows, network.device)
        hidden = self._run(network.base_model, tokens, batch, depth, known)
        return hidden[: batch.size].float().cpu().numpy()

    def depth_to_keep(self, network: Any, tokens: Tokens, frozen_layers: int) -> int:
        """How many of the frozen layers a pass can start above."""
        return min(frozen_layers, self._whole_layers(network))

    def _whole_layers(self, network: Any) -> int:
        return network.config.num_hidden_layers - (self.layout.pool is None)

    def _run(
        self, base: Any, tokens: Tokens, batch: Batch, depth: int, known: Known | None
    ) -> Tensor:
        """The output of the lowest `depth` layers."""
        if known:
            filling = len(batch.positions) - batch.size
            hidden = batch.tensor(np.pad(known.read(batch.rows), ((0, filling), (0, 0))))
        else:
            hidden = self.layout.embed(base, tokens, batch)
        for index in range(known.depth if known else 0, depth):
            hidden = run_layer(self.layout.layer(base, index, batch), hidden, batch)
        return hidden


def run_layer(layer: Layer, hidden: Tensor, batch: Batch) -> Tensor:
    """(tokens, width) -> (tokens, width)"""
    inputs = layer.attention_norm(hidden) if layer.norms_first else hidden
    projected = layer.positions.turn(Affine.joined(layer.projections)(inputs))
    places = [group.places for group in batch.groups]
    padded = projected.index_select(0, torch.cat(places)).split(list(map(len, places)))
    contexts = []
    for group, three in zip(batch.groups, padded, strict=True):
        shape = (len(group.bias), group.bias.shape[-1], 3, layer.heads, -1)
        # Each is (sequences, heads, longest, width / heads).
        query, key, value = (part.transpose(1, 2) for part in three.view(shape).unbind(2))
        context = _attend(layer, query, key, value, group.bias)
        contexts.append(
            context.transpose(1, 2).flatten(0, 1).flatten(1).index_select(0, group.real)
        )
    contexts.append(projected.new_zeros(len(hidden) - batch.size, hidden.shape[1]))
    return _after_attention(layer, hidden, torch.cat(contexts))


def run_last_layer(layer: Layer, hidden: Tensor, batch: Batch) -> Tensor:
    """The output at each pair's first token: (tokens, width) -> (pairs, width).

    With one query q for each head, no token needs its key or value. The score q · (Kx + b) is
    (Kᵀq) · x + q · b, and the context Σ p (Vx + c) is V (Σ p x) + c Σ p.
    """
    heads, (to_query, to_key, to_value) = layer.heads, layer.projections
    assert to_key.bias is not None
    assert to_value.bias is not None
    first = hidden.index_select(0, batch.firsts)
    pairs, width = first.shape
    scale = (layer.positions.terms * width / heads) ** -0.5
    query = functional.linear(first, *to_query).view(pairs, heads, -1) * scale
    key, value = (each.weight.view(heads, -1, width) for each in (to_key, to_value))
    inputs = hidden.index_select(0, batch.whole.places).view(pairs, -1, width)
    scores = torch.einsum("phd,hdw->phw", query, key) @ inputs.mT  # (pairs, heads, longest)
    scores = scores + (query * to_key.bias.view(heads, -1)).sum(2, keepdim=True)
    scores = layer.positions.of_first(scores, query, to_key, inputs)
    weights = drop((scores + batch.whole.bias[:, 0]).softmax(-1), layer.weights_dropout)
    context = torch.einsum("phw,hdw->phd", weights @ inputs, value)
    context = context + weights.sum(2, keepdim=True) * to_value.bias.view(heads, -1)
    return _after_attention(layer, first, context.flatten(1))


def _attend(layer: Layer, query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
    rate, scale = layer.weights_dropout, (layer.positions.terms * query.shape[-1]) ** -0.5
    attention = functional.scaled_dot_product_attention
    if not query.is_cpu:
        bias = layer.positions.bias(query, key, padding, scale)
        return attention(query, key, value, bias, rate, scale=scale)
    # These products are small and of ever new shapes, for which float32 needs no new kernels.
    with torch.autocast("cpu", enabled=False):
        q, k, v = (
            x.to(padding.dtype, memory_format=torch.contiguous_format) for x in (query, key, value)
        )
        bias = layer.positions.bias(q, k, padding, scale)
        # On a CPU, torch's fused attention has no dropout, and no gradient for the bias.
        if not (rate or bias.requires_grad):
            return attention(q, k, v, bias, scale=scale).to(value.dtype)
        weights = torch.add(bias, q @ k.mT, alpha=scale).softmax(-1)
        return (drop(weights, rate) @ v).to(value.dtype)


def _after_attention(layer: Layer, hidden: Tensor, context: Tensor) -> Tensor:
    def feed_forward(inputs: Tensor) -> Tensor:
        return drop(layer.contract(layer.activation(layer.expand(inputs))), layer.output_dropout)

    hidden = hidden + drop(layer.attended(context), layer.attended_dropout)
    if layer.norms_first:
        return hidden + feed_forward(layer.output_norm(hidden))
    hidden = layer.attention_norm(hidden)
    return layer.output_norm(hidden + feed_forward(hidden))
