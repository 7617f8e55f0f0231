"""The metrics that score a model. Any of them can be a study's objective.

A new metric is one function and its line in `METRICS`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int64]
LogProbabilities = NDArray[np.float32]
"""(pairs, classes)"""


@dataclass(frozen=True)
class Metric:
    """A score with its direction."""

    name: str  # as `--metric` takes it
    noun: str  # as a sentence has it
    compute: Callable[[LogProbabilities, Labels], float]
    maximize: bool = True
    form: str = ".1%"

    @property
    def column(self) -> str:
        """Its name on the dev split, in a curve and in the table of trials."""
        return f"dev_{self.name}"

    @property
    def title(self) -> str:
        return f"dev {self.noun}"

    @property
    def direction(self) -> Literal["maximize", "minimize"]:
        return "maximize" if self.maximize else "minimize"

    @property
    def superlative(self) -> str:
        return "highest" if self.maximize else "lowest"

    @property
    def sign(self) -> int:
        """The factor that makes a lower value the better one."""
        return -1 if self.maximize else 1

    def cost(self, value: float | None) -> float:
        """A value on a scale where lower is better, and where no value at all is worst."""
        return math.inf if value is None or not math.isfinite(value) else self.sign * value

    def text(self, value: float | None) -> str:
        return "" if value is None else format(value, self.form)


def scaled(outputs: LogProbabilities, temperature: float) -> LogProbabilities:
    """The same answers, less sure of themselves as the temperature rises above 1."""
    logits = outputs / temperature
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def loss(outputs: LogProbabilities, gold: Labels) -> float:
    """The mean negative log-likelihood."""
    return -float(outputs[np.arange(len(gold)), gold].mean(dtype=np.float64))


def accuracy(outputs: LogProbabilities, gold: Labels) -> float:
    return float((outputs.argmax(1) == gold).mean())


def macro_f1(outputs: LogProbabilities, gold: Labels) -> float:
    """The mean F1 over the classes that occur among the gold or the predicted labels."""
    from sklearn.metrics import f1_score  # it takes a second to import

    return float(f1_score(gold, outputs.argmax(1), average="macro", zero_division=0))


def mcc(outputs: LogProbabilities, gold: Labels) -> float:
    """Matthews's correlation coefficient: 1 for perfect answers, and 0 for constant ones."""
    from sklearn.metrics import matthews_corrcoef

    predicted = outputs.argmax(1)
    return float(matthews_corrcoef(gold, predicted)) if np.ptp(predicted) else 0.0


def top_share(predicted: Labels) -> float:
    """The share of the pairs that are given the commonest prediction."""
    return float(np.bincount(predicted).max() / len(predicted))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("loss", "loss", loss, maximize=False, form=".4f"),
        Metric("accuracy", "accuracy", accuracy),
        Metric("f1", "macro F1", macro_f1),
        Metric("mcc", "MCC", mcc, form=".3f"),
    )
}
BY_COLUMN = {metric.column: metric for metric in METRICS.values()}
LOSS = METRICS["loss"]


def shown_with(objective: Metric) -> list[Metric]:
    """What a reader sees of a trial: its objective, and its accuracy in any case."""
    return list(dict.fromkeys([objective, METRICS["accuracy"]]))


def describe(objective: Metric, score: Callable[[str], float | None]) -> str:
    """`dev loss 0.5147, dev accuracy 73.0%`, from a function that gives a column's value."""
    return ", ".join(f"{m.title} {m.text(score(m.column))}" for m in shown_with(objective))
