"""A model's answers, in the labels of some data that may name or divide its classes otherwise."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from nlitune.data.meanings import counterpart


def by_name(own: Sequence[str], labels: Collection[str]) -> dict[str, str]:
    """What the data calls each of a model's labels. One that it lacks keeps its name."""
    return {label: counterpart(label, sorted(labels)) or label for label in own}


def in_labels(answers: pd.DataFrame, renamed: Mapping[str, str]) -> pd.DataFrame:
    """Each new label's probability, which is the sum over the labels that get that name."""
    return pd.DataFrame(
        {
            name: answers[[f"p_{own}" for own in renamed if renamed[own] == name]].sum(axis=1)
            for name in dict.fromkeys(renamed.values())
        }
    )
