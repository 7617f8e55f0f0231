"""What NLI labels mean, so that a model's labels meet a dataset's by name and never by position."""

from collections.abc import Sequence

import numpy as np

from nlitune.data.corpora.pairs import label_name
from nlitune.data.labels import bare
from nlitune.metrics import LogProbabilities

# Each key is the set of three-way classes that its names cover. Case and punctuation do not count.
# "yes" and "no" are not here: they answer a question that the label does not state.
SYNONYMS = {
    ("entailment",): (
        *("entailment", "entails", "entail", "entailed", "e"),
        *("supports", "support", "supported"),
    ),
    ("neutral",): ("neutral", "n", "unknown", "not enough info", "not enough information", "nei"),
    ("contradiction",): (
        *("contradiction", "contradictory", "contradicts", "contradict", "contradicted", "c"),
        *("refutes", "refute", "refuted"),
    ),
    ("neutral", "contradiction"): (
        *("not entailment", "non entailment", "no entailment", "not entailed", "non entailed"),
        *("not entails", "none", "not supported", "unsupported"),
    ),
    ("entailment", "neutral"): ("not contradiction", "non contradiction", "no contradiction"),
}
_MEANINGS = {bare(name): frozenset(key) for key, names in SYNONYMS.items() for name in names}

Groups = list[list[int]]
"""For each label, the model's outputs that stand for it."""


def meaning(label: str) -> frozenset[str]:
    """The three-way classes that a label covers; none if it is not known."""
    return _MEANINGS.get(bare(label), frozenset())


def is_position(label: str) -> bool:
    """Whether it is a number, or transformers' `LABEL_0`, which says nothing of its class."""
    return not any(map(str.isalpha, label.lower().removeprefix("label")))


def counterpart(own: str, labels: Sequence[str]) -> str | None:
    """The one of `labels` that has a model's label's name, or else the narrowest that covers it."""
    if is_position(own):
        return None
    same = [label for label in labels if label == label_name(own)]
    same += [label for label in labels if bare(label) == bare(own)]
    covering = [label for label in labels if meaning(own) and meaning(own) <= meaning(label)]
    return next(iter(same or sorted(covering, key=lambda label: len(meaning(label)))), None)


def match(own: Sequence[str], labels: Sequence[str]) -> Groups | None:
    """How a model's outputs give a dataset's labels. None unless each of those gets an output."""
    found = [counterpart(label, labels) for label in own]
    groups = [[at for at, each in enumerate(found) if each == label] for label in labels]
    return groups if all(groups) else None


def fold(outputs: LogProbabilities, groups: Groups) -> LogProbabilities:
    """Add up each group's probabilities. Outputs in no group are ruled out."""
    folded = np.stack([np.logaddexp.reduce(outputs[:, group], axis=1) for group in groups], axis=1)
    return folded - np.logaddexp.reduce(folded, axis=1, keepdims=True)
