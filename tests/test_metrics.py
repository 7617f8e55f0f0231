"""Each metric against a value worked out on paper."""

import math

import numpy as np
import pytest

from nlitune.metrics import METRICS, describe, loss


def score(name, predicted, gold):
    outputs = np.log(0.1 + 0.6 * np.eye(4, dtype=np.float32))[predicted]
    return METRICS[name].compute(outputs, np.array(gold))


def test_the_loss_is_the_mean_surprise_at_the_gold_labels():
    probabilities = np.array([[0.5, 0.5], [0.75, 0.25]], np.float32)
    assert loss(np.log(probabilities), np.array([0, 1])) == pytest.approx(1.5 * math.log(2))


def test_accuracy_and_macro_f1_with_an_absent_class_and_one_never_predicted():
    # Class 0: 2 hits, 3 predicted, 2 gold. Class 1 is absent. Class 2: 1, 1, 1. Class 3: 0, 0, 1.
    predicted, gold = [0, 0, 0, 2], [0, 0, 3, 2]
    assert score("accuracy", predicted, gold) == 3 / 4
    assert score("f1", predicted, gold) == pytest.approx((4 / 5 + 1 + 0) / 3)


def test_a_class_that_is_only_predicted_counts_in_macro_f1():
    assert score("f1", [0, 0, 1], [0, 0, 0]) == pytest.approx((4 / 5 + 0) / 2)


@pytest.mark.parametrize(
    ("predicted", "gold", "expected"),
    [
        # 3 true positives, 1 true negative, 1 false positive and 2 false negatives.
        ([1, 1, 1, 0, 1, 0, 0], [1, 1, 1, 0, 0, 1, 1], (3 * 1 - 1 * 2) / math.sqrt(4 * 5 * 2 * 3)),
        # 3 hits in 4. The classes are predicted 3, 1 and 0 times, and are gold 2, 1 and 1 times.
        ([0, 0, 0, 1], [0, 0, 2, 1], (3 * 4 - 7) / math.sqrt((16 - 10) * (16 - 6))),
        ([0, 1, 2], [0, 1, 2], 1),
        ([1, 0], [0, 1], -1),
        ([1, 1, 1], [0, 1, 1], 0),
        ([1, 1], [1, 1], 0),
    ],
    ids=["two classes", "three classes", "perfect", "inverted", "constant", "one class"],
)
def test_mcc(predicted, gold, expected):
    assert score("mcc", predicted, gold) == pytest.approx(expected)


@pytest.mark.parametrize("name", METRICS)
def test_right_answers_cost_less_than_wrong_ones_and_no_value_costs_most(name):
    gold, cost = [0, 1, 2], METRICS[name].cost
    right, wrong = (cost(score(name, predicted, gold)) for predicted in (gold, [1, 2, 0]))
    assert right < wrong < min(map(cost, [None, math.nan, math.inf, -math.inf]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("loss", "dev loss 0.5147, dev accuracy 73.0%"),
        ("accuracy", "dev accuracy 73.0%"),
        ("f1", "dev macro F1 61.2%, dev accuracy 73.0%"),
        ("mcc", "dev MCC -0.250, dev accuracy 73.0%"),
    ],
)
def test_a_reader_sees_the_objective_and_the_accuracy(name, text):
    scores = {"dev_loss": 0.51468, "dev_accuracy": 0.73, "dev_f1": 0.612, "dev_mcc": -0.25}
    assert describe(METRICS[name], scores.get) == text
