"""A finished trial's scores, with the weights of its chosen step."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.metrics import METRICS, Labels, LogProbabilities, accuracy, macro_f1, top_share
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

    def __or__(self, other: "Result") -> "Result":
        return Result(self.scores | other.scores, self.predictions | other.predictions)


def score(
    data: EncodedData,
    backend: Backend,
    trials: Sequence[TrialProgress],
    poll: Poll,
    *,
    test: bool = True,
) -> dict[int, Result]:
    """Go back to each trial's best step, and score it on dev and, with `test`, on the rest."""
    starts = {trial.key: TrialStart(trial.config, State(trial.best_weights)) for trial in trials}
    engine = backend.start(data, starts)
    dev, results = engine.predict(data.dev, poll), {}
    for trial in trials:
        outputs = dev[trial.key]
        others = [metric for metric in METRICS.values() if metric.column not in trial.best]
        scores = {metric.column: metric.compute(outputs, data.dev.labels) for metric in others}
        scores["dev_top_share"] = top_share(outputs.argmax(1))
        results[trial.key] = Result(scores, {"dev": outputs.argmax(1)})
    if test:
        seen = _scored_train(data, trials[0].config.dataset)
        on_train, on_test = engine.predict(seen, poll), engine.predict(data.test, poll)
        for key in results:
            results[key].scores["train_accuracy"] = accuracy(on_train[key], seen.labels)
            results[key] |= tested(on_test[key], data)
    return results


def tested(outputs: LogProbabilities, data: EncodedData) -> Result:
    gold = data.test.labels
    scores = {"test_accuracy": accuracy(outputs, gold), "test_f1": macro_f1(outputs, gold)}
    return Result(scores, {"test": outputs.argmax(1)})


def _scored_train(data: EncodedData, dataset: str) -> EncodedSplit:
    """The pairs behind the training accuracy: all, or a sample where an encoder must run."""
    if data.encoder is None or len(data.train) <= SCORED_TRAIN:
        return data.train
    if data.train not in _samples:  # kept, since an encoder keeps what it has made of a split
        rows = np.random.default_rng(derive_seed(dataset)).permutation(len(data.train))
        _samples[data.train] = data.train.take(rows[:SCORED_TRAIN])
    return _samples[data.train]
