"""Two predictors that do no inference, to show whether a model has learnt the task."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nlitune.data.encoded import EncodedData, TokenIds


@dataclass(frozen=True, eq=False)
class Predictions:
    dev: NDArray[np.int64]
    test: NDArray[np.int64]


def majority(data: EncodedData) -> Predictions:
    """Always the commonest label of the training split."""
    label = np.bincount(data.train.labels).argmax()
    return Predictions(np.full(len(data.dev), label), np.full(len(data.test), label))


def hypothesis_only(data: EncodedData) -> Predictions:
    """Multinomial naive Bayes over the hypothesis's words, with add-one smoothing."""
    labels = np.eye(len(data.label_names))[data.train.labels]  # (pairs, classes)
    counts = _bags(data.train.hypotheses, len(data.words)).T @ labels  # (words, classes)
    seen = counts.sum(1, keepdims=True) > 0
    # A word that no training hypothesis holds is no evidence for any class.
    evidence = seen * np.log((counts + 1) / (counts.sum(0) + seen.sum()))
    prior = np.log(labels.sum(0) + 1)
    dev, test = (
        (_bags(split.hypotheses, len(data.words)) @ evidence + prior).argmax(1)
        for split in (data.dev, data.test)
    )
    return Predictions(dev, test)


BASELINES = {"majority": majority, "hypothesis_only": hypothesis_only}


def _bags(sentences: TokenIds, words: int) -> sparse.csr_array:
    ones = np.ones(len(sentences.ids))
    shape = (len(sentences.lengths), words)
    return sparse.csr_array((ones, sentences.ids, sentences.offsets), shape, copy=True)
