import numpy as np
import pytest

from nlitune.data.meanings import fold, match

THREE = ("ENTAILMENT", "neutral", "Contradiction")


@pytest.mark.parametrize(
    ("own", "labels", "groups"),
    [
        (THREE, ("contradiction", "entailment", "neutral"), [[2], [0], [1]]),
        (THREE, ("not enough info", "refutes", "supports"), [[1], [2], [0]]),
        (THREE, ("contradictory", "entails", "none"), [[2], [0], [1]]),
        (THREE, ("entailment", "none"), [[0], [1, 2]]),
        (THREE, ("contradiction", "not_contradiction"), [[2], [0, 1]]),
        (THREE, ("contradiction", "entailment"), [[2], [0]]),
        (("not_entailment", "entailment"), ("entailment", "non-entailment"), [[1], [0]]),
        (("Same", "other"), ("other", "same"), [[1], [0]]),
        (("not_entailment", "entailment"), ("contradiction", "entailment", "neutral"), None),
        (THREE, ("entailment", "none", "paraphrase"), None),
        (THREE, ("0", "1", "2"), None),
        (("0", "1"), ("0", "1"), None),
        (("LABEL_0", "LABEL_1"), ("label_0", "label_1"), None),
    ],
)
def test_labels_meet_by_name_and_never_by_position(own, labels, groups):
    assert match(own, labels) == groups


def test_folding_adds_up_probabilities():
    outputs = np.log([[0.4, 0.35, 0.25]])
    np.testing.assert_allclose(np.exp(fold(outputs, [[0], [1, 2]])), [[0.4, 0.6]])
    np.testing.assert_allclose(np.exp(fold(outputs, [[2], [1]])), [[25 / 60, 35 / 60]])
