"""The ways to match each word of a sentence against the other sentence, and to merge them.

They follow sections 3.2 and 3.3 of the CALYPSO report. Shapes name these axes: `own` and `other`
are the two sentences' time axes, and `width` is the size of an encoded word.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from nlitune.models.contract import Sentences, last_output

MERGES = ("concat", "sum", "difference", "product")
_TINY = 1e-12  # below this, a squared length counts as zero


class Scores(nn.Module):
    """e[a, b] = p[a] · h[b], or p[a] · W h[b] if `weighted`. W starts as the identity."""

    def __init__(self, width: int, *, weighted: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.eye(width)) if weighted else None

    def forward(self, premise: Tensor, hypothesis: Tensor) -> Tensor:
        # -> (batch, premise time, hypothesis time)
        return (premise if self.weight is None else premise @ self.weight) @ hypothesis.mT


class Attention(nn.Module):
    """Gives each word p a context c from the other sentence, as [c, p, c − p, c ∘ p]."""

    def weights(self, scores: Tensor, mask: Tensor) -> Tensor:
        """From scores (batch, own, other) to weights that are 0 where `mask` is false."""
        raise NotImplementedError

    def forward(self, own: Sentences, other: Sentences, scores: Tensor) -> Tensor:
        # -> (batch, own, 4 * width)
        context = self.weights(scores, other.mask[:, None]) @ other.vectors
        return torch.cat([context, own.vectors, context - own.vectors, context * own.vectors], 2)


class SoftAttention(Attention):
    """EBIM's: a softmax over the other sentence."""

    def weights(self, scores: Tensor, mask: Tensor) -> Tensor:
        return scores.masked_fill(~mask, -torch.inf).softmax(2)


class L2Attention(Attention):
    """CALYPSO's: the scores over their L2 norm, with no exponent, so a weight may be negative."""

    def weights(self, scores: Tensor, mask: Tensor) -> Tensor:
        return functional.normalize(scores.masked_fill(~mask, 0), dim=2)


class HardAttention(Attention):
    """All the weight on the word with the highest score. No gradient reaches the scores."""

    def weights(self, scores: Tensor, mask: Tensor) -> Tensor:
        best = scores.masked_fill(~mask, -torch.inf).argmax(2, keepdim=True)
        return torch.zeros_like(scores).scatter(2, best, 1.0)


class Perspectives(nn.Module):
    """Compares two words by cos(w[k] ∘ a, w[k] ∘ b) for each of several learned rows w[k]."""

    def __init__(self, width: int, perspectives: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(perspectives, width)))

    def cosines(self, own: Tensor, other: Tensor) -> Tensor:
        """Every pair of words from every perspective: (batch, own, perspectives, other).

        (w ∘ a) · (w ∘ b) is (w² ∘ a) · b, a matrix product that sums over the width at once.
        So no tensor ever has both time axes, the perspectives and the width.
        """
        squared = self.weight.square()  # (perspectives, width)
        own_scale, other_scale = (
            (words.square() @ squared.T).clamp_min(_TINY).rsqrt()  # (batch, time, perspectives)
            for words in (own, other)
        )
        dots = (own[:, :, None] * squared).flatten(1, 2) @ other.mT
        dots = dots.unflatten(1, (own.shape[1], len(squared)))
        return dots * own_scale[:, :, :, None] * other_scale.mT[:, None]


class FullMatching(Perspectives):
    """Each word against the other sentence's last word."""

    def forward(self, own: Sentences, other: Sentences) -> Tensor:
        # -> (batch, own, perspectives). The cosine is symmetric, and cheaper with one word first.
        last = last_output(other.vectors, other.lengths)[:, None]
        return self.cosines(last, own.vectors)[:, 0].mT


class MaxPoolMatching(Perspectives):
    """Each word against every word of the other sentence, keeping each perspective's best."""

    def forward(self, own: Sentences, other: Sentences) -> Tensor:
        # -> (batch, own, perspectives)
        cosines = self.cosines(own.vectors, other.vectors)
        return cosines.masked_fill(~other.mask[:, None, None], -torch.inf).max(3).values


class Merge(nn.Module):
    """Joins the matchers' outputs: side by side, or element-wise after a projection of each.

    The difference is the first output less all the others.
    """

    def __init__(self, how: str, widths: Sequence[int], common_width: int) -> None:
        super().__init__()
        self.how = how
        self.width = sum(widths) if how == "concat" else common_width
        projections = [nn.Linear(width, common_width) for width in widths if how != "concat"]
        if how == "product":
            # Factors near 0 would leave the product, and its gradient, near 0 as well.
            for projection in projections:
                nn.init.ones_(projection.bias)
        self.projections = nn.ModuleList(projections)

    def forward(self, matches: Sequence[Tensor]) -> Tensor:
        if self.how == "concat":
            return torch.cat(list(matches), 2) if len(matches) > 1 else matches[0]
        first, *rest = (
            project(match) for project, match in zip(self.projections, matches, strict=True)
        )
        if self.how == "product":
            return math.prod(rest, start=first)
        return first + sum(rest) if self.how == "sum" else first - sum(rest)
