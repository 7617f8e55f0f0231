"""EBIM, CALYPSO and its ablations: one architecture with a list of matchers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nlitune.models.checks import check_choice, check_counts, check_rates, check_switches
from nlitune.models.contract import Sentences
from nlitune.models.layers import BiLSTM, max_pool, mean_pool, tanh_classifier
from nlitune.models.matchers import (
    MERGES,
    Attention,
    FullMatching,
    HardAttention,
    L2Attention,
    MaxPoolMatching,
    Merge,
    Scores,
    SoftAttention,
)

ATTENTION: dict[str, type[Attention]] = {
    "soft": SoftAttention,
    "weighted": SoftAttention,
    "weighted_l2": L2Attention,
    "hard": HardAttention,
}
PERSPECTIVE = {"full": FullMatching, "maxpool": MaxPoolMatching}
DEFAULT_PERSPECTIVES = 20
DEFAULT_PROJECTION_SIZE = 100


class MatchingNetwork(nn.Module):
    """Encode, match, merge, compose, pool and classify (the report's figure 2).

    `dropout` acts in the classifier, and `lstm_dropout` on the input of every BiLSTM layer.
    The last four parameters exist only with certain matchers, and are refused without them.
    """

    def __init__(
        self,
        *,
        embedding_size: int,
        classes: int,
        matchers: Sequence[str],
        hidden_size: int = 300,
        dropout: float = 0.5,
        lstm_layers: int = 1,
        lstm_dropout: float = 0.0,
        classifier_size: int = 100,
        classifier_layers: int = 2,
        compose_embeddings: bool = False,
        merge: str | None = None,
        separate_encoders: bool | None = None,
        perspectives: int | None = None,
        projection_size: int | None = None,
    ) -> None:
        super().__init__()
        _check_matchers(matchers)
        attentive = [name for name in ATTENTION if name in matchers]
        comparing = [name for name in PERSPECTIVE if name in matchers]
        if len(matchers) == 1:
            _refuse("two or more matchers", merge=merge)
        if not (attentive and comparing):
            _refuse("attention and full or maxpool matching", separate_encoders=separate_encoders)
        if not comparing:
            _refuse(
                "full or maxpool matching",
                perspectives=perspectives,
                projection_size=projection_size,
            )
        merge = "concat" if merge is None else merge
        separate_encoders = False if separate_encoders is None else separate_encoders
        perspectives = DEFAULT_PERSPECTIVES if perspectives is None else perspectives
        projection_size = DEFAULT_PROJECTION_SIZE if projection_size is None else projection_size
        check_counts(
            hidden_size=hidden_size,
            lstm_layers=lstm_layers,
            classifier_size=classifier_size,
            classifier_layers=classifier_layers,
            perspectives=perspectives,
            projection_size=projection_size,
        )
        check_switches(compose_embeddings=compose_embeddings, separate_encoders=separate_encoders)
        check_choice("merge", merge, MERGES)
        check_rates(dropout=dropout, lstm_dropout=lstm_dropout)

        width = 2 * hidden_size
        self.compose_embeddings = compose_embeddings
        # The first encoder feeds attention and the last feeds multi-perspective matching.
        self.encoders = nn.ModuleList(
            BiLSTM(embedding_size, hidden_size, lstm_layers, lstm_dropout)
            for _ in range(2 if separate_encoders else 1)
        )
        # With hard attention alone, W would feed only an argmax and never move from the identity.
        self.scores = Scores(width, weighted=any(name.startswith("weighted") for name in matchers))
        self.attentions = nn.ModuleDict({name: ATTENTION[name]() for name in attentive})
        self.projection = nn.Linear(width, projection_size, bias=False) if comparing else None
        self.comparisons = nn.ModuleDict(
            {name: PERSPECTIVE[name](projection_size, perspectives) for name in comparing}
        )
        widths = [4 * width] * len(attentive) + [perspectives] * len(comparing)
        self.merge = Merge(merge, widths, width)
        merged = self.merge.width + (embedding_size if compose_embeddings else 0)
        self.composer = BiLSTM(merged, hidden_size, lstm_layers, lstm_dropout)
        self.classifier = tanh_classifier(
            4 * width, classifier_size, classifier_layers, classes, dropout
        )

    def forward(self, premise: Sentences, hypothesis: Sentences) -> Tensor:
        pooled = []
        for words, matches in zip(
            (premise, hypothesis), self._match(premise, hypothesis), strict=True
        ):
            merged = self.merge(matches)
            if self.compose_embeddings:
                merged = torch.cat([merged, words.vectors], 2)
            composed = self.composer(Sentences(merged, words.lengths))
            pooled += [mean_pool(composed), max_pool(composed)]
        return self.classifier(torch.cat(pooled, 1))

    def attention(self, premise: Sentences, hypothesis: Sentences) -> Tensor | None:
        """The weights of soft attention, else of hard attention, else None."""
        first = next(iter(self.attentions.values()), None)
        if not isinstance(first, Attention):
            return None
        encode = self.encoders[0]
        scores = self.scores(encode(premise).vectors, encode(hypothesis).vectors)
        return first.weights(scores, hypothesis.mask[:, None])

    def _match(
        self, premise: Sentences, hypothesis: Sentences
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each matcher's output for the premise's words, and for the hypothesis's."""
        encoded = [(encode(premise), encode(hypothesis)) for encode in self.encoders]
        of_premise, of_hypothesis = [], []
        if self.attentions:
            p, h = encoded[0]
            scores = self.scores(p.vectors, h.vectors)
            for attend in self.attentions.values():
                of_premise.append(attend(p, h, scores))
                of_hypothesis.append(attend(h, p, scores.mT))
        if self.projection is not None:
            p, h = (Sentences(self.projection(s.vectors), s.lengths) for s in encoded[-1])
            for compare in self.comparisons.values():
                of_premise.append(compare(p, h))
                of_hypothesis.append(compare(h, p))
        return of_premise, of_hypothesis


def _check_matchers(matchers: Sequence[str]) -> None:
    if not isinstance(matchers, list | tuple) or not matchers:
        raise ValueError(f"matchers must be a list of one or more names, not {matchers!r}")
    for name in matchers:
        check_choice("each matcher", name, [*ATTENTION, *PERSPECTIVE])
    if len(set(matchers)) < len(matchers):
        raise ValueError(f"matchers names one twice: {matchers}")
    if len((ATTENTION.keys() - {"hard"}).intersection(matchers)) > 1:
        raise ValueError(f"matchers may hold only one kind of soft attention, not {matchers}")


def _refuse(needs: str, **parameters: object) -> None:
    for name, value in parameters.items():
        if value is not None:
            raise ValueError(f'it has no parameter "{name}", which needs {needs}')
