"""All the trials that one worker trains for a study, in cohorts that take turns."""

import logging
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from nlitune.data.encoded import EncodedData
from nlitune.specs.trial import TrialConfig
from nlitune.training.cohort import FAILURES, Cohort
from nlitune.training.devices import free_memory
from nlitune.training.engine import NAP_SECONDS, Poll
from nlitune.training.engines import Backend
from nlitune.training.faults import is_out_of_memory
from nlitune.training.progress import TrialProgress
from nlitune.training.randomness import batch_order

logger = logging.getLogger(__name__)

Placement = Callable[[TrialConfig], tuple[EncodedData, Backend]]
"""What a trial trains on, and with what."""


@dataclass(frozen=True)
class StepOutcome:
    """A cohort that advanced, or a lone trial that raised and left."""

    trials: tuple[TrialProgress, ...]
    error: BaseException | None = None


class Cohorts:
    """If the trials are `independent`, so that no pruner or sampler compares them, each cohort goes
    at its own pace, and narrow trials run apart from wide ones where that is quicker."""

    def __init__(self, place: Placement, *, independent: bool = False) -> None:
        self._place, self._independent = place, independent
        self._cohorts: deque[Cohort] = deque()
        self._is_cramped = False  # then only the first cohort has an engine

    def add(self, trials: Iterable[TrialProgress]) -> None:
        """Take trials in. Those that agree on their place, batches and step form a cohort."""
        groups = defaultdict(list)
        for trial in trials:
            data, backend = self._place(trial.config)
            apart = self._independent and backend.is_narrow(trial.config)
            steps = trial.steps, trial.snapshot.steps
            groups[data, backend, batch_order(trial.config), steps, apart].append(trial)
        self._cohorts.extend(Cohort(*alike[:2], group) for alike, group in groups.items())

    def keep(self, trials: Iterable[TrialProgress]) -> None:
        """Let every trial but these leave."""
        staying = set(trials)
        for cohort in list(self._cohorts):
            for trial in [trial for trial in cohort.trials if trial not in staying]:
                cohort.remove(trial)
            if not cohort.trials:
                self._cohorts.remove(cohort)

    def ready(self) -> bool:
        """Keep every cohort's next step going on the device. True if `step` need not wait.

        Call `keep` first: a trial that leaves during a step has to repeat its last few.
        """
        running = islice(self._cohorts, 1 if self._is_cramped else None)
        readiness = [cohort.ready() for cohort in running]
        if self._independent and any(readiness):
            self._cohorts.rotate(-readiness.index(True))
            return True
        return any(readiness[:1])

    def step(self, poll: Poll) -> StepOutcome:
        """Advance the next cohort by a step.

        A cohort that raises is halved and tried again. That fits it into the memory there is,
        and corners a trial that cannot train. A fault of its engine raises `Faulted`. To
        interrupt, `poll` raises something that is none of the FAILURES.
        """
        while True:
            while self._cohorts and not self.ready():
                poll()
                time.sleep(NAP_SECONDS)
            cohort = self._cohorts[0]
            trials = tuple(cohort.trials)
            try:
                cohort.advance(poll)
            except FAILURES as error:
                is_short = is_out_of_memory(error)
                # Such engines keep their buffers between steps, so halves side by side save none.
                must_take_turns = is_short and cohort.backend.keeps_buffers and not self._is_cramped
                can_shrink = len(trials) > 1 or (must_take_turns and len(self._cohorts) > 1)
                if not (is_short and can_shrink):
                    cohort.backend.raise_if_at_fault(error, trials[0].config)
                self._cohorts.popleft().close()
                if not can_shrink:
                    traceback.clear_frames(error.__traceback__)  # frees the engine's tensors
                    return StepOutcome(trials, error)
            else:
                self._pass_turn()
                return StepOutcome(trials)
            if must_take_turns:
                self._is_cramped = True
                for other in self._cohorts:
                    other.park()
            if is_short:  # here, where the error and its frames are gone
                logger.info("Out of memory: splitting a cohort of %d.", len(trials))
                free_memory()
            middle = len(trials) // 2
            for half in filter(None, (trials[middle:], trials[:middle])):
                self._cohorts.appendleft(Cohort(cohort.data, cohort.backend, half))

    def _pass_turn(self) -> None:
        if self._is_cramped and len(self._cohorts) > 1:
            if self._independent:  # it may as well train to its end, on the engine that it has
                return
            self._cohorts[0].park()
            free_memory()
        self._cohorts.rotate(-1)
