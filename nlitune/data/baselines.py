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
    from sklearn.naive_bayes import MultinomialNB  # it takes a second to import

    # A word that no training hypothesis holds is no evidence for any class.
    seen = np.unique(data.train.hypotheses.ids)
    train, dev, test = (
        _bags(split.hypotheses, len(data.words))[:, seen]
        for split in (data.train, data.dev, data.test)
    )
    prior = np.bincount(data.train.labels, minlength=len(data.label_names)) + 1

    def fitted(rows: NDArray[np.bool_]) -> MultinomialNB:
        model = MultinomialNB(class_prior=prior / prior.sum())
        classes = range(len(prior))  # one may have no pair
        return model.partial_fit(train[rows], data.train.labels[rows], classes=classes)

    whole = fitted(np.ones(len(data.train), bool))
    on_dev = whole.predict(dev)
    for fold in () if data.folds is None else np.unique(data.folds):
        on_dev[data.folds == fold] = fitted(data.folds != fold).predict(dev[data.folds == fold])
    return Predictions(on_dev, whole.predict(test))


BASELINES = {"majority": majority, "hypothesis_only": hypothesis_only}


def _bags(sentences: TokenIds, words: int) -> sparse.csr_array:
    ones = np.ones(len(sentences.ids))
    shape = (len(sentences.lengths), words)
    return sparse.csr_array((ones, sentences.ids, sentences.offsets), shape, copy=True)
