"""How a layer's attention learns where the tokens are."""

from typing import Any

import torch
from torch import Tensor

from nlitune.models.dropout import drop, rate_of
from nlitune.models.packing import ROUND_TO, Batch
from nlitune.models.products import Affine

OUT_OF_REACH = -1e9
"""Finite, since a place in the padding may have no real token within its window."""


class Positions:
    """BERT's are in the embeddings, and leave attention as it is."""

    terms = 1  # that a score sums; it is divided by √(terms × a head's width)

    def turn(self, projected: Tensor) -> Tensor:
        """The tokens' queries, keys and values: (tokens, 3 * width) -> the same."""
        return projected

    def bias(self, query: Tensor, key: Tensor, padding: Tensor, scale: float) -> Tensor:
        """What is added to the scores of queries and keys (sequences, heads, longest, width)."""
        return padding

    def of_first(self, scores: Tensor, query: Tensor, key: Affine, inputs: Tensor) -> Tensor:
        """The first token's scores (pairs, heads, longest), given those of the content alone.

        `query` (pairs, heads, width) is scaled, and the keys are `key(inputs)`.
        """
        return scores


class Relative(Positions):
    """DeBERTa's (He et al., 2021): each query also meets the key of its distance to each token,
    and each key the query of that distance. Only the distances within the batch are projected."""

    terms = 3

    def __init__(
        self, encoder: Any, attention: Any, query: Affine, key: Affine, batch: Batch
    ) -> None:
        span = attention.pos_ebd_size
        distances = encoder.get_rel_pos(torch.empty(int(batch.lengths[-1]), 0))[0]
        rows = (distances + span).clamp(0, 2 * span - 1)  # (longest, longest), of the table
        first, last = int(rows[0, -1]), int(rows[-1, 0])
        table = encoder.rel_embeddings.weight[first : last + ROUND_TO - (last - first) % ROUND_TO]
        if "layer_norm" in encoder.norm_rel_ebd:
            table = encoder.LayerNorm(table)
        table = drop(table, rate_of(attention.pos_dropout))
        if not attention.share_att_key:
            query, key = Affine.of(attention.pos_query_proj), Affine.of(attention.pos_key_proj)
        # Each is (heads, distances, width / heads).
        self.queries, self.keys = (
            part(table).unflatten(1, (attention.num_attention_heads, -1)).transpose(0, 1)
            for part in (query, key)
        )
        self.rows = (rows - first).to(batch.device, non_blocking=True)
        self.reach = (rows[0] - first).tolist(), (rows[:, 0] - first).tolist()

    def bias(self, query: Tensor, key: Tensor, padding: Tensor, scale: float) -> Tensor:
        longest = query.shape[2]
        first, last = (side[longest - 1] for side in self.reach)
        rows = (self.rows[:longest, :longest] - first).expand(*query.shape[:2], -1, -1)

        def meet(content: Tensor, distances: Tensor, rows: Tensor) -> Tensor:
            near = distances[:, first : last + 1].to(content.dtype) * scale
            return torch.einsum("shld,hrd->shlr", content, near).gather(3, rows)

        return meet(query, self.keys, rows) + meet(key, self.queries, rows.mT).mT + padding

    def of_first(self, scores: Tensor, query: Tensor, key: Affine, inputs: Tensor) -> Tensor:
        assert key.bias is not None
        heads, width = query.shape[1:]
        keys, queries = (part.index_select(1, self.rows[0]) for part in (self.keys, self.queries))
        queries = queries * (self.terms * width) ** -0.5
        asked = queries @ key.weight.view(heads, width, -1)  # (heads, longest, inputs' width)
        return (
            scores
            + torch.einsum("phd,hld->phl", query, keys)
            + torch.einsum("plw,hlw->phl", inputs, asked)
            + (queries * key.bias.view(heads, 1, width)).sum(2)
        )


class Rotary(Positions):
    """ModernBERT's (Su et al., 2021): queries and keys are turned by their position's angles.

    A token sees no further than `window`, if there is one.
    """

    def __init__(self, cos: Tensor, sin: Tensor, window: int | None) -> None:
        # Each is (tokens, 1, 1, width / heads), and a pair of features is half that width apart.
        lower, upper = sin[:, None, None].chunk(2, -1)
        self.cos, self.sin = cos[:, None, None], torch.cat([-lower, upper], -1)
        self.window = window

    def turn(self, projected: Tensor) -> Tensor:
        both, value = projected.view(len(projected), 3, -1, self.cos.shape[-1]).split([2, 1], 1)
        turned = torch.addcmul(both * self.cos, both.roll(both.shape[-1] // 2, -1), self.sin)
        return torch.cat([turned.to(value.dtype), value], 1).flatten(1)

    def bias(self, query: Tensor, key: Tensor, padding: Tensor, scale: float) -> Tensor:
        if self.window is None or query.shape[2] <= self.window + 1:
            return padding
        steps = torch.arange(query.shape[2], device=query.device)
        return padding + OUT_OF_REACH * ((steps[:, None] - steps).abs() > self.window)
