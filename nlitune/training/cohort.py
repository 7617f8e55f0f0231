"""The cohort loop: trials that read the same batches advance one epoch at a time.

The engine holds the trials' tensors, and they are copied out only when asked for, or when
COPY_SECONDS of training would otherwise be at risk. An engine that raises is thrown away. Its
successor starts from the last copy and repeats the epochs since, so a curve only ever grows.
"""

import logging
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from nlitune.training.engine import (
    NAP_SECONDS,
    Engine,
    Epoch,
    Poll,
    QueuedEngine,
    State,
    TrialStart,
    Weights,
)
from nlitune.training.engines import Backend
from nlitune.training.progress import Copy, TrialProgress
from nlitune.training.scoring import accuracy, mean_loss
from nlitune.training.task import Task

logger = logging.getLogger(__name__)

FAILURES = (Exception, SystemExit)
"""What counts against a trial. Anything else that is raised interrupts the worker."""

COPY_SECONDS = 2.0


class _Blocking:
    """An `Engine` as a `QueuedEngine`. It does all of its work in `finish`."""

    def __init__(self, task: Task, engine: Engine) -> None:
        self._dev, self._engine = task.data.dev, engine
        self._best: dict[int, Weights] = {}

    def ready(self, epoch: int) -> bool:
        return True

    def finish(self, epoch: int, poll: Poll) -> dict[int, Epoch]:
        losses, gold = self._engine.train(epoch, poll), self._dev.labels
        return {
            key: Epoch(
                float(losses[key]), mean_loss(outputs, gold), accuracy(outputs.argmax(1), gold)
            )
            for key, outputs in self._engine.predict(self._dev, poll).items()
        }

    def keep_best(self, keys: Collection[int]) -> None:
        for key in keys:
            self._best[key] = self._engine.weights(key)

    def best_weights(self, key: int) -> Weights:
        return self._best.pop(key)

    def state(self, key: int) -> State:
        return self._engine.state(key)

    def remove(self, key: int) -> None:
        self._best.pop(key, None)
        self._engine.remove(key)


class Cohort:
    """Trials at the same epoch, and the engine that trains them."""

    def __init__(self, task: Task, backend: Backend, trials: Iterable[TrialProgress]) -> None:
        self.trials = list(trials)
        self._task, self._backend = task, backend
        self._engine: QueuedEngine | None = None
        self._trained = 0  # the epochs behind the engine's tensors
        self._queued_at: float | None = None  # when the epoch now on the device began
        self._copied_at = 0.0
        self._error: BaseException | None = None  # for the next `advance` to raise
        # A trial's time is taken to grow with its size; the 1 covers a model with no weights.
        self._sizes = {
            trial.key: 1 + sum(map(torch.numel, trial.copy.state.weights.values()))
            for trial in self.trials
        }
        for trial in self.trials:
            if trial.trainer:  # its last cohort broke up with epochs uncopied
                trial.trainer = self

    @property
    def is_between_epochs(self) -> bool:
        """Whether the engine's tensors are those at the end of the trials' curves."""
        return bool(self._engine) and not self._queued_at and self._trained == self._epochs

    def ready(self) -> bool:
        """Keep the next epoch going on the device. True if `advance` need not wait for it."""
        with self._deferring_errors():
            if self._error is None:
                engine = self._start()
                if not isinstance(engine, _Blocking):
                    self._queued_at = self._queued_at or time.perf_counter()
                return engine.ready(self._trained + 1)
        return True

    def advance(self, poll: Poll) -> None:
        """Train and evaluate one epoch. If this raises, every trial is as it was before."""
        if error := self._error:
            self._error = None
            raise error
        poll()
        self._catch_up(poll)
        started = self._queued_at or time.perf_counter()
        # An epoch after which nothing was copied was short, so let this one end as well.
        undisturbed = started + COPY_SECONDS * bool(self.trials[0].trainer)
        epochs = self._train(lambda: poll() if time.perf_counter() >= undisturbed else None)
        ended = time.perf_counter()
        seconds_for_each_weight = (ended - started) / sum(self._sizes.values())
        for trial in self.trials:
            trial.trainer = self
            trial.record(epochs[trial.key], self._task.protocol)
            trial.seconds += seconds_for_each_weight * self._sizes[trial.key]
        with self._deferring_errors():
            if ended - self._copied_at >= COPY_SECONDS:
                self.copy_out()
            else:
                self._keep_best()

    def copy_out(self) -> None:
        """Bring the trials' copies up to the end of their curves."""
        if not self.is_between_epochs:
            self.close()
            self._catch_up(lambda: None)
        self._copy(self.trials)
        self._copied_at = time.perf_counter()

    def remove(self, trial: TrialProgress) -> None:
        if self.is_between_epochs:
            with self._deferring_errors():
                self._copy([trial])
        if trial.trainer is self:  # it repeats its last epochs alone, if its tensors are asked for
            trial.trainer = Cohort(self._task, self._backend, [trial])
        self.trials.remove(trial)
        del self._sizes[trial.key]
        if not self.trials:
            self.close()
        elif self._engine:
            self._engine.remove(trial.key)

    def close(self) -> None:
        """Free the engine."""
        self._engine = self._queued_at = None

    @property
    def _epochs(self) -> int:
        return self.trials[0].epochs

    def _start(self) -> QueuedEngine:
        self._backend.activate()
        if self._engine:
            return self._engine
        starts = {t.key: TrialStart(t.parameters, t.copy.state) for t in self.trials}
        engine = self._backend.start(self._task, starts)
        queued = engine if isinstance(engine, QueuedEngine) else _Blocking(self._task, engine)
        self._engine, self._trained = queued, self.trials[0].copy.epochs
        self._copied_at = time.perf_counter()
        return queued

    def _catch_up(self, poll: Poll) -> None:
        self._start()
        while self._trained < self._epochs:
            self._train(poll)
            self._keep_best()

    def _train(self, poll: Poll) -> Mapping[int, Epoch]:
        # The engine is put back only after a whole epoch: one that raised is part-way through.
        engine = self._start()
        self.close()
        epochs = engine.finish(self._trained + 1, poll)
        self._engine, self._trained = engine, self._trained + 1
        return epochs

    def _copy(self, trials: list[TrialProgress]) -> None:
        engine, copies = self._start(), {}
        for trial in (trial for trial in trials if trial.trainer is self):
            state, best = engine.state(trial.key), trial.copy.best_weights
            if trial.best_epoch == trial.epochs:
                best = state.weights
            elif trial.best_epoch > trial.copy.best_epoch:
                best = engine.best_weights(trial.key)
            copies[trial] = Copy(trial.epochs, state, trial.best_epoch, best)
        for trial, copy in copies.items():  # all or none, so that they restart from one epoch
            trial.copy, trial.trainer = copy, None

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self._error = error
            self.close()

    def _keep_best(self) -> None:
        self._start().keep_best([t.key for t in self.trials if t.best_epoch == self._trained])


@dataclass(frozen=True)
class Turn:
    """What one step of a roster did: a cohort advanced, or a lone trial raised and left."""

    trials: tuple[TrialProgress, ...]
    error: BaseException | None = None


class Roster:
    """All the trials that one worker trains for a study, in cohorts that take turns.

    If the trials are `independent`, so that no pruner or sampler compares them, each cohort goes
    at its own pace, and narrow trials run apart from wide ones where that is quicker.
    """

    def __init__(self, task: Task, backend: Backend, *, independent: bool = False) -> None:
        self._task, self._backend, self._independent = task, backend, independent
        self._cohorts: deque[Cohort] = deque()

    def add(self, trials: Iterable[TrialProgress]) -> None:
        """Take trials in. Those that agree on their batches and epoch form a cohort."""
        groups = defaultdict(list)
        for trial in trials:
            protocol = self._task.protocol.overridden_by(trial.parameters)
            apart = self._independent and self._backend.is_narrow(self._task, trial.parameters)
            epochs = trial.epochs, trial.copy.epochs
            alike = epochs, protocol.batch_size, protocol.train_embeddings, apart
            groups[alike].append(trial)
        self._cohorts.extend(Cohort(self._task, self._backend, group) for group in groups.values())

    def keep(self, trials: Iterable[TrialProgress]) -> None:
        """Let every trial but these leave."""
        staying = set(trials)
        for cohort in list(self._cohorts):
            for trial in [trial for trial in cohort.trials if trial not in staying]:
                cohort.remove(trial)
            if not cohort.trials:
                self._cohorts.remove(cohort)

    def ready(self) -> bool:
        """Keep every cohort's next epoch going on the device. True if `step` need not wait.

        Call `keep` first: a trial that leaves during an epoch has to repeat its last few.
        """
        readiness = [cohort.ready() for cohort in self._cohorts]
        if self._independent and any(readiness):
            self._cohorts.rotate(-readiness.index(True))
            return True
        return any(readiness[:1])

    def step(self, poll: Poll) -> Turn:
        """Advance the next cohort by an epoch.

        A cohort that raises is halved and tried again. That fits it into the memory there is,
        and corners a trial that cannot train. To interrupt, `poll` raises something that is
        none of the FAILURES.
        """
        while True:
            while self._cohorts and not self.ready():
                poll()
                time.sleep(NAP_SECONDS)
            trials = self._cohorts[0].trials
            try:
                self._cohorts[0].advance(poll)
            except FAILURES as error:
                traceback.clear_frames(error.__traceback__)  # frees the engine's tensors
                self._cohorts.popleft().close()
                if len(trials) == 1:
                    return Turn(tuple(trials), error)
                if isinstance(error, MemoryError | torch.OutOfMemoryError):
                    logger.info("Out of memory: splitting a cohort of %d.", len(trials))
                middle = len(trials) // 2
                for half in (trials[middle:], trials[:middle]):
                    self._cohorts.appendleft(Cohort(self._task, self._backend, half))
            else:
                self._cohorts.rotate(-1)
                return Turn(tuple(trials))
