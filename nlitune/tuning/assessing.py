"""The chosen model's scores beside its baselines', and how far they can be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import confusion_matrix

from nlitune.data.baselines import BASELINES
from nlitune.metrics import Labels, LogProbabilities, accuracy, macro_f1, mcc
from nlitune.results.tunings import Gain, Scores
from nlitune.tuning.choosing import Choice
from nlitune.workers.local import LocalStudy

RESAMPLES = 300
FEWEST_TO_JUDGE_BY = 30
"""With fewer test pairs, a bootstrap cannot tell a gain from noise."""


def assess(
    choice: Choice, local: LocalStudy, test: LogProbabilities, zero_shot: LogProbabilities | None
) -> dict[str, Any]:
    """The fields of `Findings` that hold scores."""
    data = local.data(choice.config.but(train_share=1.0))
    gold, labels = data.test.labels, data.label_names
    assert data.test.text
    certain = np.eye(len(labels), dtype=np.float32)
    others = {name: certain[baseline(data).test] for name, baseline in BASELINES.items()}
    samples = resamples(data.test.text.premises)
    draws = {
        name: np.array([score(test[rows], gold[rows]) for rows in samples])
        for name, score in (("accuracy", accuracy), ("f1", macro_f1))
    }
    gain = None
    if choice.row and len(gold) >= FEWEST_TO_JUDGE_BY:
        over, base = (
            ("majority", others["majority"]) if zero_shot is None else ("zero_shot", zero_shot)
        )
        name, score = (
            ("accuracy", accuracy) if local.spec.metric == "accuracy" else ("f1", macro_f1)
        )
        gain = Gain(
            over=over,
            metric=name,
            difference=score(test, gold) - score(base, gold),
            interval=_middle(draws[name] - [score(base[rows], gold[rows]) for rows in samples]),
        )
    counts = confusion_matrix(gold, test.argmax(1), labels=range(len(labels)))
    return {
        "dev": _scores(choice.dev, data.dev.labels),
        "test": _scores(test, gold)
        | {
            "accuracy_interval": _interval(accuracy(test, gold), draws["accuracy"], len(gold)),
            "macro_f1_interval": _interval(macro_f1(test, gold), draws["f1"], len(gold)),
        },
        "baselines": {name: _scores(outputs, gold) for name, outputs in others.items()}
        | {"zero_shot": None if zero_shot is None else _scores(zero_shot, gold)},
        "gain": gain,
        "confusion": pd.DataFrame(counts, labels, labels).to_dict("index"),
    }


def wrong_pairs(choice: Choice) -> list[dict[str, Any]]:
    """Of the dev split, the most confident first."""
    dev, labels, outputs = choice.data.dev, np.array(choice.data.label_names), choice.calibrated_dev
    assert dev.text
    table = pd.DataFrame(
        {
            "premise": dev.text.premises,
            "hypothesis": dev.text.hypotheses,
            "label": labels[dev.labels],
            "prediction": labels[outputs.argmax(1)],
            "confidence": np.exp(outputs.max(1), dtype=float).round(4),
        }
    )
    wrong = table.query("label != prediction").sort_values(
        "confidence", ascending=False, kind="stable"
    )
    return wrong.to_dict("records")


def resamples(premises: Sequence[str]) -> list[NDArray[np.int64]]:
    """Bootstrap samples of a split's rows. Pairs that share a premise are drawn together."""
    rows = np.arange(len(premises))
    clusters = pd.factorize(pd.Series(premises))[0]
    if clusters.max() < len(rows) ** 0.5:  # too few to draw from
        clusters = rows
    count = clusters.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return [np.repeat(rows, times[clusters]) for times in draws]


def _interval(score: float, draws: NDArray[np.float64], pairs: int) -> tuple[float, float]:
    """At least as wide as Wilson's, since a split with no error resamples to nothing else."""
    wilson = stats.binomtest(round(score * pairs), pairs).proportion_ci(method="wilson")
    low, high = _middle(draws)
    return min(low, float(wilson.low)), max(high, float(wilson.high))


def _middle(draws: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.quantile(draws, (0.025, 0.975))
    return float(low), float(high)


def _scores(outputs: LogProbabilities, gold: Labels) -> Scores:
    scores = {"accuracy": accuracy, "macro_f1": macro_f1, "mcc": mcc}
    return {"pairs": len(gold)} | {name: score(outputs, gold) for name, score in scores.items()}
