"""Every engine chooses the epoch by the metric that `select` names."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from nlitune.training.cohort import Cohort
from nlitune.training.engine import State
from nlitune.training.engines import Backend
from nlitune.training.reference import ReferenceEngine
from tests.comparisons import CPU, carry_on, update_error
from tests.tasks import fresh_starts, generated_data, make_task

EPOCHS = 3
POINTS = [{"hidden_size": size, "learning_rate": 0.1} for size in (3, 4)]


def macro_f1(predicted, gold):
    found = [(predicted == label, gold == label) for label in {*predicted, *gold}]
    return np.mean([2 * (ours & right).sum() / (ours.sum() + right.sum()) for ours, right in found])


def interpreter():
    pytest.importorskip("triton")
    from tests.kernels import interpreted

    return interpreted()


@pytest.mark.parametrize(
    ("engine", "device"),
    [
        ("reference", "cpu"),
        ("fused", "cpu"),
        pytest.param("triton", "cpu", marks=pytest.mark.triton),
        pytest.param("fused", "cuda:0", marks=pytest.mark.cuda),
        pytest.param("triton", "cuda:0", marks=pytest.mark.cuda),
    ],
)
def test_the_epoch_is_chosen_by_macro_f1(engine, device):
    task = make_task("simple", generated_data(pairs=16, longest=1), seed=33, select="dev_f1")
    trials = [task.fresh(key, point) for key, point in enumerate(POINTS)]
    cohort = Cohort(task.data, Backend(engine, torch.device(device)), trials)
    with interpreter() if (engine, device) == ("triton", "cpu") else nullcontext():
        for _ in range(EPOCHS):
            cohort.advance(carry_on)
        cohort.copy_out()

    for trial, point in zip(trials, POINTS, strict=True):
        starts, dev, scores, states = fresh_starts(task, [point]), task.data.dev, [], []
        plain = ReferenceEngine(task.data, starts, CPU)
        for epoch in range(1, EPOCHS + 1):
            plain.train(epoch, carry_on)
            scores.append(macro_f1(plain.predict(dev, carry_on)[0].argmax(1), dev.labels))
            states.append(plain.state(0))
        best = np.argmax(scores)
        assert list(trial.curve["dev_f1"]) == pytest.approx(scores)
        assert trial.best_step == best + 1
        assert update_error(starts[0].state, State(trial.best_weights), states[best]) < 0.01

    # The case is one in which no other rule gives the same epoch.
    curve = trials[1].curve
    others = np.argmin(curve["dev_loss"]) + 1, np.argmax(curve["dev_accuracy"]) + 1, EPOCHS
    assert trials[1].best_step not in others
