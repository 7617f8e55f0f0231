import math

import pytest

from nlitune.specs.protocols import Protocol
from nlitune.training.engine import State
from nlitune.training.progress import Epoch, TrialProgress


def follow(epochs, parameters=None, **protocol):
    """Feed a trial these epochs until its protocol stops it."""
    protocol = Protocol(name="test", **protocol)
    trial = TrialProgress(0, parameters or {}, State({}))
    for epoch in epochs:
        trial.record(epoch, protocol)
        if reason := trial.stop_reason(protocol):
            return trial, reason
    return trial, None


def dev_losses(*losses):
    return [Epoch(1.0, loss, 0.5) for loss in losses]


def test_patience_counts_from_the_best_epoch_and_a_tie_is_no_gain():
    trial, reason = follow(dev_losses(5, 6, 4, 4, 7, 1), patience=2)
    assert (reason, trial.epochs, trial.best_epoch) == ("patience", 5, 3)
    assert trial.converged(reason)


def test_a_space_overrides_the_protocols_patience():
    assert follow(dev_losses(1, 2, 3), {"patience": 1})[0].epochs == 2


def test_calypsos_rule_waits_for_its_least_epochs_and_chooses_by_accuracy():
    train = [1.0, 1.0, 1.0, 0.8, 0.7, 0.68, 0.675, 0.1]
    epochs = [Epoch(loss, 1 / (1 + n), 0.9 if n == 1 else 0.5) for n, loss in enumerate(train)]
    trial, reason = follow(
        epochs, stop="train_loss", patience=2, min_gain=0.03, min_epochs=4, select="dev_accuracy"
    )
    assert (reason, trial.epochs, trial.best_epoch) == ("train_loss", 7, 2)


@pytest.mark.parametrize(("best", "converged"), [(20, False), (17, False), (16, True)])
def test_a_capped_trial_has_converged_if_its_last_fifth_brought_nothing(best, converged):
    trial, reason = follow(dev_losses(*(abs(n - best) for n in range(1, 30))), max_epochs=20)
    assert (reason, trial.converged(reason)) == ("max_epochs", converged)


@pytest.mark.parametrize("bad", [Epoch(math.nan, 0.1, 0.9), Epoch(0.1, math.inf, 0.9)])
def test_a_diverged_epoch_is_never_the_best(bad):
    trial, reason = follow([*dev_losses(3), bad])
    assert (reason, trial.best_epoch) == ("diverged", 1)
    assert follow([bad])[0].best is None


def test_a_schedule_ends_after_all_evaluations_of_its_last_epoch_and_has_converged():
    losses = dev_losses(*range(9, 0, -1))
    trial, reason = follow(losses, schedule="linear", max_epochs=2, evaluations=3)
    assert (reason, trial.epochs, trial.converged(reason)) == ("schedule", 6, True)
