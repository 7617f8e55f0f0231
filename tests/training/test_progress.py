import math

import pytest

from nlitune.curves import Curve
from nlitune.training.engine import State
from nlitune.training.progress import Snapshot, TrialProgress
from tests.tasks import base_config, config_at


def follow(steps, point=None, **keys):
    """Feed a trial these steps until its training keys stop it."""
    config = config_at(base_config(**keys), point or {})
    trial = TrialProgress(0, config, Curve(), Snapshot(0, State({}), 0, {}))
    for step in steps:
        trial.record(step)
        if reason := trial.stop_reason():
            return trial, reason
    return trial, None


def scores(train_loss, dev_loss, dev_accuracy):
    return {"train_loss": train_loss, "dev_loss": dev_loss, "dev_accuracy": dev_accuracy}


def dev_losses(*losses):
    return [scores(1.0, loss, 0.5) for loss in losses]


def test_patience_counts_from_the_best_epoch_and_a_tie_is_no_gain():
    trial, reason = follow(dev_losses(5, 6, 4, 4, 7, 1), patience=2)
    assert (reason, trial.epochs, trial.best_step) == ("patience", 5, 3)
    assert trial.converged(reason)


def test_the_pace_leaves_out_a_first_step_that_filled_a_cache():
    trial, paces = follow([], evaluations=3)[0], []
    for step, seconds in zip(dev_losses(3, 2, 1), (300, 10, 14), strict=True):
        trial.record(step, seconds)
        paces.append(trial.pace)
    assert paces == [None, pytest.approx(30), pytest.approx(36)]
    assert trial.seconds == 324


def test_a_space_overrides_the_protocols_patience():
    assert follow(dev_losses(1, 2, 3), {"patience": 1})[0].epochs == 2


def test_calypsos_rule_waits_for_its_least_epochs_and_chooses_by_accuracy():
    train = [1.0, 1.0, 1.0, 0.8, 0.7, 0.68, 0.675, 0.1]
    epochs = [scores(loss, 1 / (1 + n), 0.9 if n == 1 else 0.5) for n, loss in enumerate(train)]
    trial, reason = follow(
        epochs, stop="train_loss", patience=2, min_gain=0.03, min_epochs=4, select="dev_accuracy"
    )
    assert (reason, trial.epochs, trial.best_step) == ("train_loss", 7, 2)


@pytest.mark.parametrize(("best", "converged"), [(20, False), (17, False), (16, True)])
def test_a_capped_trial_has_converged_if_its_last_fifth_brought_nothing(best, converged):
    trial, reason = follow(dev_losses(*(abs(n - best) for n in range(1, 30))), max_epochs=20)
    assert (reason, trial.converged(reason)) == ("max_epochs", converged)


@pytest.mark.parametrize("bad", [scores(math.nan, 0.1, 0.9), scores(0.1, math.inf, 0.9)])
def test_a_diverged_epoch_is_never_the_best(bad):
    trial, reason = follow([*dev_losses(3), bad])
    assert (reason, trial.best_step) == ("diverged", 1)
    assert follow([bad])[0].best == {}


def test_a_schedule_ends_after_all_evaluations_of_its_last_epoch_and_has_converged():
    losses = dev_losses(*range(9, 0, -1))
    trial, reason = follow(losses, schedule="linear", max_epochs=2, evaluations=3)
    assert (reason, trial.steps, trial.epochs, trial.converged(reason)) == ("schedule", 6, 2, True)


def test_patience_counts_in_epochs_however_often_they_are_evaluated():
    trial, reason = follow(dev_losses(*range(20)), patience=2, evaluations=3)
    assert (reason, trial.steps, trial.best["epoch"]) == ("patience", 7, 1 / 3)
