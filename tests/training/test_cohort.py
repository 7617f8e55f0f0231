import gc
import itertools
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from nlitune.training import cohort as cohort_module
from nlitune.training.blocking import Blocking
from nlitune.training.checkpoints import load_checkpoint, save_checkpoint
from nlitune.training.cohort import Cohort
from nlitune.training.cohorts import Cohorts
from nlitune.training.engines import Backend
from nlitune.training.reference import ReferenceEngine
from nlitune.training.scoring import score
from tests.comparisons import carry_on
from tests.tasks import make_task

POINTS = [{"hidden_size": size, "learning_rate": 0.01} for size in (3, 4, 5)]
CPU = Backend("reference", torch.device("cpu"))


def fresh(task):
    return [task.fresh(key, point) for key, point in enumerate(POINTS)]


def train(task, trials, epochs, backend=CPU):
    cohort = Cohort(task.data, backend, trials)
    for _ in range(epochs):
        cohort.advance(carry_on)
    return [trial.curve for trial in trials]


def cohorts_of(task, backend, trials, **options):
    cohorts = Cohorts(lambda config: (task.data, backend), **options)
    cohorts.add(trials)
    return cohorts


def test_a_curve_does_not_depend_on_the_cohort():
    task = make_task()
    assert train(task, fresh(task)[1:2], 2) == train(task, fresh(task), 2)[1:2]


@pytest.mark.parametrize("train_embeddings", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_a_checkpoint_continues_as_if_nothing_had_happened(tmp_path, train_embeddings, device):
    task = make_task("dual", train_embeddings=train_embeddings)
    backend = Backend("reference", torch.device(device))
    trial = fresh(task)[0]
    train(task, [trial], 2, backend)
    save_checkpoint(tmp_path / "trial", trial)
    resumed = load_checkpoint(tmp_path / "trial", trial.key, trial.config)
    assert ("vectors" in resumed.state.weights) == train_embeddings
    (found,), (wanted,) = (
        train(task, [resumed], 2, backend),
        train(task, fresh(task)[:1], 4, backend),
    )
    assert found.columns.keys() == wanted.columns.keys()
    for column in wanted.columns:
        np.testing.assert_allclose(
            found[column], wanted[column], rtol=0 if device == "cpu" else 1e-4
        )


@pytest.fixture
def clock(monkeypatch):
    """The cohort's time, which passes only when a test moves it."""
    clock = SimpleNamespace(now=1.0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(cohort_module, "time", clock)
    return clock


def tensors(trial):
    return vars(trial.state), trial.best_weights


def assert_as_if_undisturbed(task, trials):
    for trial in trials:
        alone = task.fresh(trial.key, trial.config.point)
        for _ in range(trial.steps):  # a new engine for each epoch, from a copy of the last
            train(task, [alone], 1)
            tensors(alone)
        assert trial.curve == alone.curve
        torch.testing.assert_close(tensors(trial), tensors(alone), rtol=0, atol=0)


def overshooting(task):
    """Trials at a learning rate at which some epochs are worse than the one before."""
    return [task.fresh(key, point | {"learning_rate": 0.5}) for key, point in enumerate(POINTS)]


def test_only_a_best_epoch_or_a_slow_one_is_copied(clock, monkeypatch):
    copies = []
    for name in ("weights", "state"):
        method = getattr(ReferenceEngine, name)
        monkeypatch.setattr(
            ReferenceEngine, name, lambda *a, m=method: copies.append(m.__name__) or m(*a)
        )
    task = make_task()
    trials = [task.fresh(0, {"hidden_size": 3, "learning_rate": 0.0})]
    cohort = Cohort(task.data, CPU, trials)
    for _ in range(4):
        cohort.advance(carry_on)
    assert (trials[0].best_step, copies) == (1, ["weights"])
    clock.now += cohort_module.COPY_SECONDS
    cohort.advance(carry_on)
    assert (trials[0].snapshot.steps, copies) == (5, ["weights", "state"])


def test_an_interrupt_lets_a_short_epoch_end(clock):
    def interrupt_from_the_second_poll():
        if next(polls):
            raise KeyboardInterrupt

    task, polls = make_task(), itertools.count()
    trials = fresh(task)
    cohort = Cohort(task.data, CPU, trials)
    cohort.advance(carry_on)
    cohort.advance(interrupt_from_the_second_poll)
    with pytest.raises(KeyboardInterrupt):
        cohort.advance(interrupt_from_the_second_poll)
    snapshots = [trial.savable() for trial in trials]
    assert [snapshot.epochs for snapshot in snapshots] == [2, 2, 2]
    assert_as_if_undisturbed(task, snapshots)


@pytest.mark.parametrize("then", ["train on", "save"])
def test_an_epoch_cut_short_leaves_no_trace(clock, monkeypatch, then):
    task = make_task()
    trials = overshooting(task)
    cohort = Cohort(task.data, CPU, trials)
    cohort.advance(carry_on)
    cohort.copy_out()
    for _ in range(5):
        cohort.advance(carry_on)
    assert any(1 < trial.best_step < 6 for trial in trials)
    with monkeypatch.context() as patch:
        patch.setattr(ReferenceEngine, "predict", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            cohort.advance(carry_on)
    snapshots = [trial.savable() for trial in trials]
    assert [snapshot.epochs for snapshot in snapshots] == [1, 1, 1]
    if then == "train on":
        cohort.advance(carry_on)
    assert_as_if_undisturbed(task, [*snapshots, *trials])


@pytest.mark.parametrize("failure", [RuntimeError, SystemExit])
def test_a_trial_that_fails_late_is_cornered_and_the_rest_lose_nothing(clock, failure):
    class Faulty(ReferenceEngine):
        def train(self, epoch, poll):
            losses = super().train(epoch, poll)
            if epoch == 4 and 1 in losses:
                raise failure
            return losses

    class Broken(Backend):
        def start(self, data, starts):
            return Faulty(data, starts, self.device)

    task = make_task()
    trials = overshooting(task)
    cohorts = cohorts_of(task, Broken("reference", CPU.device), trials)
    outcomes = [cohorts.step(carry_on) for _ in range(6)]
    assert [(t.trials[0].key, type(t.error)) for t in outcomes if t.error] == [(1, failure)]
    assert [trial.epochs for trial in trials] == [4, 3, 4]
    assert_as_if_undisturbed(task, trials)


def test_a_cohort_that_runs_out_of_memory_is_split():
    class Cramped(Backend):
        def start(self, data, starts):
            if len(starts) > 2:
                raise torch.OutOfMemoryError
            return ReferenceEngine(data, starts, self.device)

    task = make_task()
    trials = fresh(task)
    cohorts = cohorts_of(task, Cramped("reference", CPU.device), trials)
    outcomes = [cohorts.step(carry_on) for _ in range(4)]
    assert [len(outcome.trials) for outcome in outcomes] == [1, 2, 1, 2]
    assert [trial.curve for trial in trials] == train(task, fresh(task), 2)


def test_trials_at_different_epochs_take_turns_and_can_leave():
    task = make_task()
    ahead, *behind = fresh(task)
    train(task, [ahead], 1)
    cohorts = cohorts_of(task, CPU, [ahead, *behind])
    cohorts.step(carry_on)
    cohorts.step(carry_on)
    cohorts.keep(behind[:1])
    cohorts.step(carry_on)
    assert [trial.epochs for trial in (ahead, *behind)] == [2, 2, 1]


class Queued(ReferenceEngine):
    """A stand-in for a GPU. The wider its trials, the more looks an epoch takes."""

    def __init__(self, data, starts, device):
        super().__init__(data, starts, device)
        self._blocking = Blocking(self, starts, data.dev)
        self.keep_best, self.best_weights = self._blocking.keep_best, self._blocking.best_weights
        self._looks = max(start.config.arguments["hidden_size"] for start in starts.values()) ** 2
        self._results = None

    def ready(self, epoch):
        if self._results is None:
            self._results, self._left = self._blocking.finish(epoch, carry_on), self._looks
        self._left -= 1
        return self._left <= 0

    def finish(self, epoch, poll):
        self.ready(epoch)
        results, self._results = self._results, None
        return results


class Gpu(Backend):
    def start(self, data, starts):
        return Queued(data, starts, self.device)

    def is_narrow(self, config):
        return config.arguments["hidden_size"] == 3


@pytest.mark.parametrize(("independent", "epochs"), [(False, [4, 4, 4]), (True, [3, 1, 1])])
def test_narrow_trials_run_ahead_only_if_nothing_compares_the_trials(clock, independent, epochs):
    task = make_task()
    trials = fresh(task)
    cohorts = cohorts_of(task, Gpu("reference", CPU.device), trials, independent=independent)
    assert not cohorts.ready()
    for _ in range(4):
        cohorts.step(carry_on)
    assert [trial.epochs for trial in trials] == epochs


@pytest.mark.parametrize(("independent", "epochs"), [(False, [2, 2, 2]), (True, [4, 0, 0])])
def test_engines_that_keep_their_buffers_take_turns_when_memory_is_short(
    clock, request, independent, epochs
):
    class Hungry(Queued):
        def ready(self, epoch):
            self.itself = self  # as through a queue of its own jobs
            alive.add(self)
            if sum(len(engine._learners) for engine in alive) > 2:
                raise torch.OutOfMemoryError
            return super().ready(epoch)

    class Small(Gpu):
        def start(self, data, starts):
            return Hungry(data, starts, self.device)

        def is_narrow(self, config):
            return False

    task, alive = make_task(), weakref.WeakSet()
    trials = overshooting(task)
    cohorts = cohorts_of(task, Small("triton", CPU.device), trials, independent=independent)
    gc.disable()
    request.addfinalizer(gc.enable)
    for _ in range(4):
        assert not cohorts.step(carry_on).error
    assert [trial.epochs for trial in trials] == epochs
    assert_as_if_undisturbed(task, [trial for trial in trials if trial.steps])


def test_nothing_of_an_epoch_in_flight_reaches_a_checkpoint_or_a_leaver(clock):
    task = make_task()
    _, *staying = trials = overshooting(task)
    cohorts = cohorts_of(task, Gpu("reference", CPU.device), trials)
    cohorts.step(carry_on)
    between_epochs = staying[0].savable()
    for _ in range(2):
        cohorts.step(carry_on)
    cohorts.ready()
    in_flight = staying[0].savable()
    cohorts.keep(staying)
    cohorts.step(carry_on)
    everyone = [between_epochs, in_flight, *trials]
    assert [trial.epochs for trial in everyone] == [1, 1, 3, 4, 4]
    assert_as_if_undisturbed(task, everyone)


def test_scores_come_from_the_best_epoch_and_not_the_last():
    task = make_task()
    trial = task.fresh(0, {"hidden_size": 8, "learning_rate": 0.5})
    cohort = Cohort(task.data, CPU, [trial])
    while not trial.best or trial.best["dev_accuracy"] == trial.curve["dev_accuracy"][-1]:
        cohort.advance(carry_on)
        assert trial.epochs < 50
    predictions = score(task.data, CPU, [trial], carry_on)[0].predictions["dev"]
    assert (predictions == task.data.dev.labels).mean() == trial.best["dev_accuracy"]
