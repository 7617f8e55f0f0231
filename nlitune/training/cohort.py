"""The cohort loop: trials that read the same batches advance one step at a time.

The engine holds the trials' tensors, and they are copied out only when asked for, or when
COPY_SECONDS of training would otherwise be at risk. An engine that raises is thrown away. Its
successor starts from the last snapshot and repeats the steps since, so a curve only ever grows.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch

from nlitune.curves import Scores
from nlitune.data.encoded import EncodedData
from nlitune.training.blocking import Blocking
from nlitune.training.engine import Poll, QueuedEngine, TrialStart
from nlitune.training.engines import Backend
from nlitune.training.faults import is_out_of_memory
from nlitune.training.progress import Snapshot, TrialProgress

FAILURES = (Exception, SystemExit)
"""What counts against a trial. Anything else that is raised interrupts the worker."""

COPY_SECONDS = 2.0


class Cohort:
    """Trials at the same step, and the engine that trains them."""

    def __init__(
        self, data: EncodedData, backend: Backend, trials: Iterable[TrialProgress]
    ) -> None:
        self.trials = list(trials)
        self.data, self.backend = data, backend
        self._engine: QueuedEngine | None = None
        self._trained = 0  # the steps behind the engine's tensors
        self._queued_at: float | None = None  # when the step now on the device began
        self._copied_at = 0.0
        self._error: BaseException | None = None  # for the next `advance` to raise
        # A trial's time is taken to grow with its size; the 1 covers a model with no weights.
        self._sizes = {
            trial.key: 1 + sum(map(torch.numel, trial.snapshot.state.weights.values()))
            for trial in self.trials
        }
        for trial in self.trials:
            if trial.trainer:  # its last cohort broke up with steps uncopied
                trial.trainer = self

    @property
    def is_between_steps(self) -> bool:
        """Whether the engine's tensors are those at the end of the trials' curves."""
        return bool(self._engine) and not self._queued_at and self._trained == self._steps

    def ready(self) -> bool:
        """Keep the next step going on the device. True if `advance` need not wait for it."""
        with self._deferring_errors():
            if self._error is None:
                engine = self._start()
                if not isinstance(engine, Blocking):
                    self._queued_at = self._queued_at or time.perf_counter()
                return engine.ready(self._trained + 1)
        return True

    def advance(self, poll: Poll) -> None:
        """Train and evaluate one step. If this raises, every trial is as it was before."""
        if error := self._error:
            self._error = None
            raise error
        poll()
        self._catch_up(poll)
        started = self._queued_at or time.perf_counter()
        # A step after which nothing was copied was short, so let this one end as well.
        undisturbed = started + COPY_SECONDS * bool(self.trials[0].trainer)
        scores = self._train(lambda: poll() if time.perf_counter() >= undisturbed else None)
        ended = time.perf_counter()
        seconds_for_each_weight = (ended - started) / sum(self._sizes.values())
        for trial in self.trials:
            trial.trainer = self
            trial.record(scores[trial.key], seconds_for_each_weight * self._sizes[trial.key])
        with self._deferring_errors():
            if ended - self._copied_at >= COPY_SECONDS:
                self._copy_all()
            else:
                self._keep_best()

    def copy_out(self) -> None:
        """Bring the trials' snapshots up to the end of their curves."""
        try:
            self._copy_all()
        except FAILURES as error:
            self.close()
            self.backend.raise_if_at_fault(error, self.trials[0].config)
            raise

    def park(self) -> None:
        """Free the engine, but keep the steps that it has finished."""
        if self.is_between_steps:
            with self._deferring_errors():
                self._copy_all()
        self.close()

    def remove(self, trial: TrialProgress) -> None:
        if self.is_between_steps:
            with self._deferring_errors():
                self._copy([trial])
        if trial.trainer is self:  # it repeats its last steps alone, if its tensors are asked for
            trial.trainer = Cohort(self.data, self.backend, [trial])
        self.trials.remove(trial)
        del self._sizes[trial.key]
        if not self.trials:
            self.close()
        elif self._engine:
            with self._deferring_errors():
                self._engine.remove(trial.key)

    def close(self) -> None:
        """Free the engine."""
        self._engine = self._queued_at = None

    @property
    def _steps(self) -> int:
        return self.trials[0].steps

    def _start(self) -> QueuedEngine:
        self.backend.activate()
        if self._engine:
            return self._engine
        starts = {t.key: TrialStart(t.config, t.snapshot.state) for t in self.trials}
        engine, dev = self.backend.start(self.data, starts), self.data.dev
        queued = engine if isinstance(engine, QueuedEngine) else Blocking(engine, starts, dev)
        self._engine, self._trained = queued, self.trials[0].snapshot.steps
        self._copied_at = time.perf_counter()
        return queued

    def _catch_up(self, poll: Poll) -> None:
        self._start()
        while self._trained < self._steps:
            self._train(poll)
            self._keep_best()

    def _train(self, poll: Poll) -> Mapping[int, Scores]:
        # The engine is put back only after a whole step: one that raised is part-way through.
        engine = self._start()
        self.close()
        scores = engine.finish(self._trained + 1, poll)
        self._engine, self._trained = engine, self._trained + 1
        return scores

    def _copy_all(self) -> None:
        if not self.is_between_steps:
            self.close()
            self._catch_up(lambda: None)
        self._copy(self.trials)
        self._copied_at = time.perf_counter()

    def _copy(self, trials: list[TrialProgress]) -> None:
        engine, taken = self._start(), {}
        for trial in (trial for trial in trials if trial.trainer is self):
            state, best = engine.state(trial.key), trial.snapshot.best_weights
            if trial.best_step == trial.steps:
                best = state.weights
            elif trial.best_step > trial.snapshot.best_step:
                best = engine.best_weights(trial.key)
            taken[trial] = Snapshot(trial.steps, state, trial.best_step, best)
        for trial, snapshot in taken.items():  # all or none, so that they restart from one step
            trial.snapshot, trial.trainer = snapshot, None

    @contextmanager
    def _deferring_errors(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            if is_out_of_memory(error):  # its frames would hold the engine until it is raised
                error.__traceback__ = error.__context__ = error.__cause__ = None
            self._error = error
            self.close()

    def _keep_best(self) -> None:
        self._start().keep_best([t.key for t in self.trials if t.best_step == self._trained])
