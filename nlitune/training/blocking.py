"""One interface for the cohort loop, whether an engine queues its work or does it at once."""

from collections.abc import Collection, Mapping

from nlitune.curves import Scores
from nlitune.data.encoded import EncodedSplit
from nlitune.training.engine import Engine, Poll, State, TrialStart, Weights, curve_metrics


class Blocking:
    """An `Engine` as a `QueuedEngine`. It does all of its work in `finish`."""

    def __init__(self, engine: Engine, starts: Mapping[int, TrialStart], dev: EncodedSplit) -> None:
        self._engine, self._dev = engine, dev
        self._metrics = {key: curve_metrics(start.config) for key, start in starts.items()}
        self._best: dict[int, Weights] = {}

    def ready(self, step: int) -> bool:
        return True

    def finish(self, step: int, poll: Poll) -> dict[int, Scores]:
        losses, gold = self._engine.train(step, poll), self._dev.labels
        return {
            key: {"train_loss": float(losses[key])}
            | {metric.column: metric.compute(outputs, gold) for metric in self._metrics[key]}
            for key, outputs in self._engine.predict(self._dev, poll).items()
        }

    def keep_best(self, keys: Collection[int]) -> None:
        for key in keys:
            self._best[key] = self._engine.weights(key)

    def best_weights(self, key: int) -> Weights:
        return self._best.pop(key)

    def state(self, key: int) -> State:
        return self._engine.state(key)

    def remove(self, key: int) -> None:
        self._best.pop(key, None)
        self._engine.remove(key)
