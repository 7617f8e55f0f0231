"""The chosen model's scores beside its baselines', and the dev pairs that it got wrong."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from nlitune.data.baselines import BASELINES
from nlitune.evaluation.scoring import errors_among
from nlitune.metrics import METRICS, Labels, LogProbabilities, accuracy, macro_f1, mcc
from nlitune.results.tunings import Gain, Scores
from nlitune.tuning.bootstrap import Bootstrap
from nlitune.tuning.choosing import Choice
from nlitune.workers.local import LocalStudy

FEWEST_TO_JUDGE_BY = 30
"""With fewer test pairs, a bootstrap cannot tell a gain from noise."""


def assess(
    choice: Choice, local: LocalStudy, test: LogProbabilities, zero_shot: LogProbabilities | None
) -> dict[str, Any]:
    """The fields of `Findings` that hold scores."""
    data = local.data(choice.config.but(train_share=1.0))
    gold, labels, bootstrap = data.test.labels, data.label_names, Bootstrap(data.test)
    certain = np.eye(len(labels), dtype=np.float32)
    others = {name: certain[baseline(data).test] for name, baseline in BASELINES.items()}
    if zero_shot is not None:
        others["zero_shot"] = zero_shot
    gain = None
    if choice.row and len(gold) >= FEWEST_TO_JUDGE_BY:
        over = "majority" if zero_shot is None else "zero_shot"
        metric = METRICS["accuracy" if local.spec.metric == "accuracy" else "f1"]
        gain = Gain(
            over=over,
            metric=metric.name,
            difference=metric.compute(test, gold) - metric.compute(others[over], gold),
            interval=bootstrap.of_difference(metric.compute, test, others[over]),
        )
    intervals = {
        "accuracy_interval": bootstrap.of_score(accuracy, test),
        "macro_f1_interval": bootstrap.of_score(macro_f1, test),
    }
    baselines = {name: _scores(outputs, gold) for name, outputs in others.items()}
    counts = confusion_matrix(gold, test.argmax(1), labels=range(len(labels)))
    return {
        "dev": _scores(choice.dev, data.dev.labels),
        "test": _scores(test, gold) | intervals,
        "baselines": {"zero_shot": None} | baselines,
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
    return errors_among(table).to_dict("records")


def _scores(outputs: LogProbabilities, gold: Labels) -> Scores:
    scores = {"accuracy": accuracy, "macro_f1": macro_f1, "mcc": mcc}
    return {"pairs": len(gold)} | {name: score(outputs, gold) for name, score in scores.items()}
