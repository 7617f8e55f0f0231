"""A finished trial's scores, with the weights of its chosen step."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.metrics import METRICS, Labels, accuracy, macro_f1, top_share
from nlitune.training.engine import Poll, State, TrialStart
from nlitune.training.engines import Backend
from nlitune.training.progress import TrialProgress
from nlitune.training.randomness import derive_seed

SCORED_TRAIN = 500

_samples: WeakKeyDictionary[EncodedSplit, EncodedSplit] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Result:
    scores: dict[str, float]  # under their columns in the table of trials
    predictions: dict[str, Labels]  # on dev and test


def score(
    data: EncodedData, backend: Backend, trials: Sequence[TrialProgress], poll: Poll
) -> dict[int, Result]:
    """Go back to each trial's best step and test it. Only this function reads the test split."""
    starts = {trial.key: TrialStart(trial.config, State(trial.best_weights)) for trial in trials}
    engine, seen = backend.start(data, starts), _scored_train(data, trials[0].config.dataset)
    train, dev, test = (engine.predict(split, poll) for split in (seen, data.dev, data.test))
    results = {}
    for trial in trials:
        key, in_curve = trial.key, trial.best
        others = [metric for metric in METRICS.values() if metric.column not in in_curve]
        scores = {
            "train_accuracy": accuracy(train[key], seen.labels),
            **{metric.column: metric.compute(dev[key], data.dev.labels) for metric in others},
            "dev_top_share": top_share(dev[key].argmax(1)),
            "test_accuracy": accuracy(test[key], data.test.labels),
            "test_f1": macro_f1(test[key], data.test.labels),
        }
        results[key] = Result(scores, {"dev": dev[key].argmax(1), "test": test[key].argmax(1)})
    return results


def _scored_train(data: EncodedData, dataset: str) -> EncodedSplit:
    """The pairs behind the training accuracy: all, or a sample where an encoder must run."""
    if data.encoder is None or len(data.train) <= SCORED_TRAIN:
        return data.train
    if data.train not in _samples:  # kept, since an encoder keeps what it has made of a split
        rows = np.random.default_rng(derive_seed(dataset)).permutation(len(data.train))
        _samples[data.train] = data.train.take(rows[:SCORED_TRAIN])
    return _samples[data.train]
