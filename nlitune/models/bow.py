"""The bag-of-words baseline of the CALYPSO report (its section 3.1)."""

import torch
from torch import Tensor, nn

from nlitune.models.checks import check_counts, check_rates
from nlitune.models.contract import Sentences
from nlitune.models.layers import mean_pool, tanh_classifier


class BagOfWords(nn.Module):
    """The mean vector of each sentence, side by side, through tanh layers of `hidden_size`."""

    def __init__(
        self,
        *,
        embedding_size: int,
        classes: int,
        hidden_size: int = 200,
        classifier_layers: int = 3,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        check_counts(hidden_size=hidden_size, classifier_layers=classifier_layers)
        check_rates(dropout=dropout)
        self.classifier = tanh_classifier(
            2 * embedding_size, hidden_size, classifier_layers, classes, dropout
        )

    def forward(self, premise: Sentences, hypothesis: Sentences) -> Tensor:
        return self.classifier(torch.cat([mean_pool(premise), mean_pool(hypothesis)], 1))
