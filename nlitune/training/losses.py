"""The loss that a trial trains on. Its dev loss is always the plain one, so trials compare."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nlitune.data.encoded import EncodedData
from nlitune.specs.trial import TrialConfig


class TrainingLoss:
    """The mean over pairs of the cross-entropy, smoothed, times the weight of the pair's class.

    Balanced weights are scikit-learn's: pairs / (classes × the class's pairs). Their mean over the
    training split is 1, so no batch is normalised by its own, and a batch's parts add up to it.
    """

    def __init__(self, config: TrialConfig, data: EncodedData, device: torch.device) -> None:
        self._smoothing, self._weights = config.label_smoothing, None
        if config.class_weights == "balanced":
            counts = np.bincount(data.train.labels)
            weights = len(data.train) / (np.count_nonzero(counts) * counts.clip(min=1))
            self._weights = torch.tensor(weights, dtype=torch.float32, device=device)

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        """`scores` are log-probabilities: (pairs, classes)."""
        if not self._smoothing and self._weights is None:
            return functional.nll_loss(scores, labels)
        losses = functional.cross_entropy(
            scores, labels, reduction="none", label_smoothing=self._smoothing
        )
        return (losses if self._weights is None else losses * self._weights[labels]).mean()
