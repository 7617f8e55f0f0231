"""Whether a trial has learnt anything. A study has a winner even if none of its trials has."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from nlitune.results.rows import TrialRow

ONE_CLASS = 0.9
"""A model that gives one label to this share of the pairs is probably not reading them."""

_LEAST_MCC = 0.2
_STANDARD_ERRORS = 3  # by chance alone, the MCC on n pairs has one of 1 / sqrt(n)


def learnt_nothing(trial: TrialRow | Mapping[str, Any] | pd.Series) -> str:
    """What shows on dev that a finished trial has learnt nothing; empty if nothing does.

    It takes a row of the table of trials too. A good model of lopsided data may show the same
    signs, so they count only if its MCC is not clearly above chance.

    >>> learnt_nothing({"dev_accuracy": 0.5, "majority_dev_accuracy": 0.56})
    "its dev accuracy, 50.0%, is no better than the majority class's 56.0%"
    """
    if isinstance(trial, TrialRow):
        record = trial.study.record
        trial = (trial.attempt.attributes if trial.attempt else {}) | {
            "state": trial.state,
            "dev_pairs": record.pairs["dev"],
            "majority_dev_accuracy": record.baselines["majority"]["dev"],
        }
    if str(trial.get("state")).lower() in ("running", "waiting"):
        return ""
    accuracy, majority, mcc, pairs, share = (
        math.nan if pd.isna(value := trial.get(column)) else float(value)  # type: ignore[arg-type]
        for column in (
            *("dev_accuracy", "majority_dev_accuracy"),
            *("dev_mcc", "dev_pairs", "dev_top_share"),
        )
    )
    if mcc >= _LEAST_MCC and not mcc * math.sqrt(pairs) < _STANDARD_ERRORS:
        return ""
    if share >= ONE_CLASS:
        return f"it gives one class to {share:.1%} of the dev pairs"
    if accuracy <= majority + 1e-6:  # a file of trials rounds both
        return (
            f"its dev accuracy, {accuracy:.1%}, is no better than the majority class's "
            f"{majority:.1%}"
        )
    return ""


def warning(subject: str, trial: TrialRow | Mapping[str, Any] | pd.Series) -> str:
    """`learnt_nothing` as a sentence about `subject`, such as "The winner"."""
    return (sign := learnt_nothing(trial)) and f"{subject} has learnt nothing: {sign}."
