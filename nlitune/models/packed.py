"""BERT's forward pass with no padding, on the weights of the Hugging Face modules.

A batch's tokens lie end to end as (tokens, width), so every linear layer sees real tokens only.
Attention alone pads, in groups of similar length. The last layer is computed for the first token
only, which is all that the head reads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nlitune.models.pretrained import first_position
from nlitune.models.products import linear
from nlitune.models.tokenizing import Tokens

GROUP_COST = 1500
"""On a CPU, one more group costs about as much as this many attention scores in each head."""
ROUND_TO = 16
"""A batch is filled up to a multiple of so many tokens, which nothing reads. Each new shape of
product has a kernel compiled for it, and the kernels of a thousand shapes take a gigabyte."""


class Layer(NamedTuple):
    """The parts of one layer, under the same names for every architecture."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    weights_dropout: nn.Dropout
    attended: nn.Linear
    attended_dropout: nn.Dropout | None
    attended_norm: nn.LayerNorm
    expand: nn.Linear
    activation: Callable[[Tensor], Tensor]
    contract: nn.Linear
    output_dropout: nn.Dropout
    output_norm: nn.LayerNorm


@dataclass(frozen=True)
class Layout:
    """Where an architecture keeps a `Layer`'s parts, and how its head reads the first token."""

    parts: tuple[str | None, ...]
    head: Callable[[Any, Tensor], Tensor]  # (network, (pairs, width)) -> (pairs, classes)

    def layer(self, module: nn.Module) -> Layer:
        return Layer(*(path and attrgetter(path)(module) for path in self.parts))  # type: ignore[arg-type]


_BERT = (
    *(f"attention.self.{part}" for part in ("query", "key", "value", "dropout")),
    *(f"attention.output.{part}" for part in ("dense", "dropout", "LayerNorm")),
    *("intermediate.dense", "intermediate.intermediate_act_fn"),
    *("output.dense", "output.dropout", "output.LayerNorm"),
)
_DISTILBERT = (
    *(f"attention.{part}" for part in ("q_lin", "k_lin", "v_lin", "dropout", "out_lin")),
    *(None, "sa_layer_norm", "ffn.lin1", "ffn.activation", "ffn.lin2", "ffn.dropout"),
    "output_layer_norm",
)
_ROBERTA = Layout(_BERT, lambda net, first: net.classifier(first[:, None]))
LAYOUTS = {
    "bert": Layout(
        _BERT, lambda net, first: net.classifier(net.dropout(net.bert.pooler(first[:, None])))
    ),
    "distilbert": Layout(
        _DISTILBERT,
        lambda net, first: net.classifier(net.dropout(net.pre_classifier(first).relu())),
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
}


def layout_of(config: Any) -> Layout | None:
    """None for an architecture that must run through its own `forward`."""
    positions = getattr(config, "position_embedding_type", "absolute")
    usual = positions == "absolute" and not getattr(config, "is_decoder", False)
    return LAYOUTS.get(config.model_type) if usual else None


class Group(NamedTuple):
    """Neighbouring sequences of a batch, as attention pads them."""

    places: Tensor  # (sequences * longest,): the token that each place holds, or any in padding
    real: Tensor  # (the group's tokens,): the places that are no padding
    bias: Tensor  # (sequences, 1, 1, longest): minus infinity in padding


class Batch:
    """Some pairs, shortest first, with their tokens end to end."""

    def __init__(self, tokens: Tokens, rows: NDArray[np.int64], device: torch.device) -> None:
        offsets = tokens.words.offsets
        lengths = offsets[rows + 1] - offsets[rows]
        order = np.argsort(lengths, kind="stable")
        rows, lengths = rows[order], lengths[order]
        starts = np.cumsum(lengths) - lengths
        self.device = device
        self.size = int(lengths.sum())
        filling = (0, -self.size % ROUND_TO)
        positions = np.arange(self.size) - np.repeat(starts, lengths)
        self.positions = np.pad(positions, filling)
        self.source = np.pad(positions + np.repeat(offsets[rows], lengths), filling)  # in `tokens`
        self.unsorted = self.tensor(np.argsort(order))
        self.firsts = self.tensor(starts)
        self.whole = self._group(starts, lengths)
        # On a GPU the padded scores cost less than launching more kernels would.
        cuts = _cuts(lengths) if device.type == "cpu" else []
        self.groups = list(map(self._group, np.split(starts, cuts), np.split(lengths, cuts)))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def _group(self, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Group:
        steps = np.arange(lengths[-1])
        real = steps < lengths[:, None]
        bias = np.where(real, 0, -np.inf).astype(np.float32)[:, None, None]
        places = (starts[:, None] + steps * real).ravel()
        return Group(*map(self.tensor, (places, np.flatnonzero(real), bias)))


def _cuts(lengths: NDArray[np.int64]) -> list[int]:
    """Where to divide sorted lengths, for as long as a cut saves more padding than it costs."""
    savings = np.arange(1, len(lengths) + 1) * (lengths[-1] ** 2 - lengths**2)
    if savings.max() <= GROUP_COST:
        return []
    cut = int(savings.argmax()) + 1
    return [*_cuts(lengths[:cut]), cut, *(cut + later for later in _cuts(lengths[cut:]))]


def embed(embeddings: Any, tokens: Tokens, batch: Batch) -> Tensor:
    """The first layer's input: (tokens, width)."""
    positions = batch.positions + first_position(embeddings.position_embeddings)
    hidden = embeddings.word_embeddings(batch.tensor(tokens.words.ids[batch.source]))
    if table := getattr(embeddings, "token_type_embeddings", None):
        segments = tokens.segments.ids[batch.source] if tokens.segments else 0 * positions
        hidden = hidden + table(batch.tensor(segments))
    hidden = hidden + embeddings.position_embeddings(batch.tensor(positions))
    return _drop(embeddings.dropout, embeddings.LayerNorm(hidden))


def run_layer(layer: Layer, hidden: Tensor, batch: Batch, heads: int) -> Tensor:
    """(tokens, width) -> (tokens, width)"""
    three = (layer.query, layer.key, layer.value)
    projected = linear(
        hidden, torch.cat([each.weight for each in three]), torch.cat([each.bias for each in three])
    )
    places = [group.places for group in batch.groups]
    padded = projected.index_select(0, torch.cat(places)).split(list(map(len, places)))
    contexts = []
    for group, inputs in zip(batch.groups, padded, strict=True):
        # Each is (sequences, heads, longest, width / heads).
        query, key, value = (
            part.transpose(1, 2)
            for part in inputs.view(len(group.bias), group.bias.shape[-1], 3, heads, -1).unbind(2)
        )
        context = _attend(layer.weights_dropout, query, key, value, group.bias)
        contexts.append(
            context.transpose(1, 2).flatten(0, 1).flatten(1).index_select(0, group.real)
        )
    contexts.append(projected.new_zeros(len(hidden) - batch.size, hidden.shape[1]))
    return _after_attention(layer, hidden, torch.cat(contexts))


def run_last_layer(layer: Layer, hidden: Tensor, batch: Batch, heads: int) -> Tensor:
    """The output at each pair's first token: (tokens, width) -> (pairs, width).

    With one query q for each head, no token needs its key or value. The score q · (Kx + b) is
    (Kᵀq) · x + q · b, and the context Σ p (Vx + c) is V (Σ p x) + c Σ p.
    """
    first = hidden.index_select(0, batch.firsts)
    pairs, width = first.shape
    query = layer.query(first).view(pairs, heads, -1) * (width / heads) ** -0.5
    key, value = (each.weight.view(heads, -1, width) for each in (layer.key, layer.value))
    inputs = hidden.index_select(0, batch.whole.places).view(pairs, -1, width)
    scores = torch.einsum("phd,hdw->phw", query, key) @ inputs.mT  # (pairs, heads, longest)
    scores = scores + (query * layer.key.bias.view(heads, -1)).sum(2, keepdim=True)
    weights = _drop(layer.weights_dropout, (scores + batch.whole.bias[:, 0]).softmax(-1))
    context = torch.einsum("phw,hdw->phd", weights @ inputs, value)
    context = context + weights.sum(2, keepdim=True) * layer.value.bias.view(heads, -1)
    return _after_attention(layer, first, context.flatten(1))


def _attend(dropout: nn.Dropout, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    rate = dropout.p * dropout.training
    if not query.is_cpu:
        return functional.scaled_dot_product_attention(query, key, value, bias, rate)
    # These products are small and of ever new shapes, for which float32 needs no new kernels.
    with torch.autocast("cpu", enabled=False):
        q, k, v = (
            x.to(bias.dtype, memory_format=torch.contiguous_format) for x in (query, key, value)
        )
        if not rate:  # torch's fused attention has no dropout on a CPU
            return functional.scaled_dot_product_attention(q, k, v, bias).to(value.dtype)
        weights = torch.add(bias, q @ k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1)
        return (_drop(dropout, weights) @ v).to(value.dtype)


def _after_attention(layer: Layer, hidden: Tensor, context: Tensor) -> Tensor:
    def apply(part: nn.Linear, inputs: Tensor) -> Tensor:
        return linear(inputs, part.weight, part.bias)

    attended = _drop(layer.attended_dropout, apply(layer.attended, context))
    hidden = layer.attended_norm(hidden + attended)
    output = apply(layer.contract, layer.activation(apply(layer.expand, hidden)))
    return layer.output_norm(hidden + _drop(layer.output_dropout, output))


def _drop(dropout: nn.Dropout | None, inputs: Tensor) -> Tensor:
    """Dropout that on a CPU takes four decisions from each random number, where torch takes one."""
    if dropout is None or not (dropout.training and dropout.p):
        return inputs
    if not inputs.is_cpu:
        return dropout(inputs)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(inputs.numel() // 4 + 1)
    dropped = min(round(dropout.p * 2**16), 2**16 - 1)
    keep = bits.view(np.uint16)[: inputs.numel()] >= dropped
    scale = np.multiply(keep, np.float32(2**16 / (2**16 - dropped)), dtype=np.float32)
    return inputs * torch.from_numpy(scale).view(inputs.shape)
