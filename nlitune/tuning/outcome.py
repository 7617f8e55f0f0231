"""What `tune` ends with, and the model card that says the same."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
import pandas as pd

from nlitune import phrases
from nlitune.evaluation.display import Tabulated, points, span
from nlitune.metrics import METRICS
from nlitune.results.tunings import BASELINES, Findings, Gain, Scores
from nlitune.table import Table

if TYPE_CHECKING:
    from nlitune.serving.model import TrainedModel


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Tabulated):
    """What `tune` returns. `to_dict()` has the scores, the baselines and the winner's settings.

    Attributes:
        model: The saved model, with `.predict` and `.folder`.
        study: Optuna's.
        trials: A row for each trial, as `load_trials` gives them.
        seconds: How long the call took, downloads aside.
    """

    model: "TrainedModel"
    study: optuna.Study
    trials: pd.DataFrame
    seconds: float
    _findings: Findings

    @property
    def errors(self) -> pd.DataFrame:
        """The dev pairs that the model got wrong, the most confident first."""
        return errors_of(self._findings)

    def to_dict(self) -> dict[str, Any]:
        found = self._findings.model_dump(mode="json", exclude={"errors"})
        return found | {"seconds": self.seconds, "model": str(self.model.folder)}

    def tables(self) -> list[Table]:
        table, folder = scores_table(self._findings), self.model.folder
        shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        closing = (
            f"Saved after {phrases.duration(self.seconds)}, with a model card and the dev pairs "
            f"that it got wrong. Next:\n  nlitune predict {shlex.quote(str(shown))} FILE"
        )
        return [replace(table, caption=f"{table.caption}\n{closing}")]


def errors_of(findings: Findings) -> pd.DataFrame:
    columns = ["premise", "hypothesis", "label", "prediction", "confidence"]
    return pd.DataFrame(findings.errors, columns=columns)


def model_card(findings: Findings, language: str) -> str:
    """As the Hugging Face hub shows it."""
    table, labels = scores_table(findings), ", ".join(findings.confusion)
    lines = (table.headings, ["---"] * len(table.headings), *table.rows)
    paragraphs = [
        "---\nlibrary_name: transformers\npipeline_tag: text-classification\n---",
        f"# {_markdown(findings.study)}",
        f"nlitune made this model from {_markdown(findings.checkpoint)}, whose licence applies. It "
        f"labels a premise and a hypothesis (language: {_markdown(language)}) as one of: "
        f"{_markdown(labels)}.",
        f"## {table.title}",
        "\n".join(f"| {' | '.join(cells)} |" for cells in lines),
        *map(_markdown, _sentences(findings)),
        "The scores hold for pairs like those that it was tuned on. Its logits are divided by "
        f"{findings.temperature:.2f}, which calibrates them on held-out pairs. `dev-errors.csv` "
        "has those that it got wrong: if your pairs are private, remove that file before you share "
        "this folder.",
        "## Use",
        '```sh\nnlitune predict FOLDER --premise "..." --hypothesis "..."\n```',
    ]
    return "\n\n".join(paragraphs) + "\n"


def scores_table(findings: Findings) -> Table:
    def row(name: str, scores: Scores) -> list[str]:
        keys = ("accuracy", "macro_f1")
        cells = ((points(scores[key]), span(scores.get(f"{key}_interval"))) for key in keys)
        return [name, *(text for both in cells for text in both)]

    others = {title: findings.baselines[name] for name, title in BASELINES.items()}
    return Table(
        f"Test scores on {findings.test['pairs']:,} pairs (%)",
        "\n".join(_sentences(findings)),
        ["", "accuracy", "95% interval", "macro F1", "95% interval"],
        [
            row(name, each)
            for name, each in ({"your model": findings.test} | others).items()
            if each
        ],
    )


def _sentences(findings: Findings) -> list[str]:
    gain = [gain_sentence(findings.gain)] if findings.gain else []
    return [_choice(findings), *gain, findings.more_time, *findings.cautions]


def _choice(findings: Findings) -> str:
    settings, pairs = dict(findings.winner), findings.dev["pairs"]
    encoder = settings.pop("encoder")
    held_out = f"{pairs:,} " + (
        f"pairs in {findings.folds} folds" if findings.folds > 1 else "dev pairs"
    )
    if settings:
        return (
            f"The best of {phrases.count(findings.trials, 'trial')} by "
            f"{METRICS[findings.metric].noun} on {held_out}: {encoder}, {phrases.point(settings)}."
        )
    if findings.trials:
        return f"No trial beat the untrained {encoder} on {held_out}, so that is your model."
    return f"No trial has a result, so your model is the untrained {encoder}."


def gain_sentence(gain: Gain) -> str:
    low, high = gain.interval
    verdict = "more than noise" if low > 0 else "a real loss" if high < 0 else "within noise"
    return (
        f"Over {BASELINES[gain.over]}, tuning gained {points(gain.difference)} points of "
        f"{METRICS[gain.metric].noun} (95% interval {span(gain.interval)}), which is {verdict}."
    )


def _markdown(text: str) -> str:
    """A user's text stays text."""
    return "".join(
        f"\\{mark}" if mark in "\\`*[]<>|#!" else mark for mark in phrases.printable(text)
    )
