"""Losses and scores, from log-probabilities and gold labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nlitune.training.engine import Poll, State, TrialStart
from nlitune.training.engines import Backend
from nlitune.training.progress import TrialProgress
from nlitune.training.task import Task

Labels = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Scores:
    """How a trial does with the weights of its chosen epoch."""

    train_accuracy: float
    test_accuracy: float
    test_f1: float
    dev_predictions: Labels
    test_predictions: Labels


def mean_loss(log_probabilities: NDArray[np.float32], gold: Labels) -> float:
    """The mean negative log-likelihood."""
    return -float(log_probabilities[np.arange(len(gold)), gold].mean(dtype=np.float64))


def accuracy(predicted: Labels, gold: Labels) -> float:
    return float((predicted == gold).mean())


def macro_f1(predicted: Labels, gold: Labels) -> float:
    """The mean F1 over the classes that occur among the gold or the predicted labels."""
    classes = max(predicted.max(), gold.max()) + 1
    hits = np.bincount(gold[predicted == gold], minlength=classes)
    mentions = np.bincount(predicted, minlength=classes) + np.bincount(gold, minlength=classes)
    return float(np.mean(2 * hits[mentions > 0] / mentions[mentions > 0]))


def score(
    task: Task, backend: Backend, trials: Sequence[TrialProgress], poll: Poll
) -> dict[int, Scores]:
    """Go back to each trial's best epoch and test it. Only this function reads the test split."""
    if not trials:
        return {}
    data, seen = task.data, task.scored_train
    engine = backend.start(
        task,
        {trial.key: TrialStart(trial.parameters, State(trial.best_weights)) for trial in trials},
    )
    train, dev, test = (
        {key: outputs.argmax(1) for key, outputs in engine.predict(split, poll).items()}
        for split in (seen, data.dev, data.test)
    )
    return {
        key: Scores(
            train_accuracy=accuracy(train[key], seen.labels),
            test_accuracy=accuracy(test[key], data.test.labels),
            test_f1=macro_f1(test[key], data.test.labels),
            dev_predictions=dev[key],
            test_predictions=test[key],
        )
        for key in test
    }
