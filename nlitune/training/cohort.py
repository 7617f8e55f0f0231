"""The cohort loop: members that read the same batches advance one epoch at a time."""

import logging
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from nlitune.training.engine import Engine, Poll, TrialStart
from nlitune.training.engines import Backend
from nlitune.training.member import Epoch, TrialProgress
from nlitune.training.scoring import accuracy, mean_loss
from nlitune.training.task import Task

logger = logging.getLogger(__name__)


class Cohort:
    """Members at the same epoch, and the engine that trains them."""

    def __init__(self, task: Task, backend: Backend, members: Iterable[TrialProgress]) -> None:
        self.members = list(members)
        self._task = task
        self._backend = backend
        self._engine: Engine | None = None

    def advance(self, poll: Poll) -> None:
        """Train and evaluate one epoch. If this raises, every member is as it was before."""
        # The engine is put back only after a whole epoch: one that raised is part-way through.
        engine, self._engine = self._engine, None
        if engine is None:
            entrants = {each.key: TrialStart(each.parameters, each.state) for each in self.members}
            engine = self._backend.start(self._task, entrants)
        started = time.perf_counter()
        dev = self._task.data.dev
        train_losses = engine.train(self.members[0].epochs + 1, poll)
        outputs = engine.predict(dev, poll)
        epochs = {
            key: Epoch(
                float(train_losses[key]),
                mean_loss(outputs[key], dev.labels),
                accuracy(outputs[key].argmax(1), dev.labels),
            )
            for key in outputs
        }
        states = {key: engine.state(key) for key in outputs}
        # A member's time is taken to grow with its size; the 1 covers a model with no weights.
        sizes = {key: 1 + sum(w.numel() for w in states[key].weights.values()) for key in states}
        seconds_for_each_weight = (time.perf_counter() - started) / sum(sizes.values())
        for member in self.members:
            member.record(epochs[member.key], states[member.key], self._task.protocol)
            member.seconds += seconds_for_each_weight * sizes[member.key]
        self._engine = engine

    def remove(self, member: TrialProgress) -> None:
        self.members.remove(member)
        if self._engine is not None:
            self._engine.remove(member.key)


@dataclass(frozen=True)
class Turn:
    """What one step of a roster did: a cohort advanced, or a lone member raised and left."""

    members: tuple[TrialProgress, ...]
    error: Exception | None = None


class Roster:
    """All the members that one worker trains for a study, in cohorts that take turns."""

    def __init__(self, task: Task, backend: Backend) -> None:
        self._task = task
        self._backend = backend
        self._cohorts: deque[Cohort] = deque()

    def add(self, members: Iterable[TrialProgress]) -> None:
        """Take members in. Those that agree on their batches and epoch form a cohort."""
        groups = defaultdict(list)
        for member in members:
            protocol = self._task.protocol.overridden_by(member.parameters)
            groups[member.epochs, protocol.batch_size, protocol.train_embeddings].append(member)
        self._cohorts.extend(Cohort(self._task, self._backend, group) for group in groups.values())

    def keep(self, members: Iterable[TrialProgress]) -> None:
        """Let every member but these leave."""
        staying = set(members)
        for cohort in list(self._cohorts):
            if staying.isdisjoint(cohort.members):
                self._cohorts.remove(cohort)
                continue
            for member in [member for member in cohort.members if member not in staying]:
                cohort.remove(member)

    def step(self, poll: Poll) -> Turn:
        """Advance the next cohort by an epoch.

        A cohort that raises is halved and tried again. That fits it into the memory there is,
        and corners a member that cannot train. To interrupt, `poll` raises a `BaseException`
        that is no `Exception`.
        """
        while True:
            members = self._cohorts[0].members
            try:
                self._cohorts[0].advance(poll)
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # frees the engine's tensors
                self._cohorts.popleft()
                if len(members) == 1:
                    return Turn(tuple(members), error)
                if isinstance(error, MemoryError | torch.OutOfMemoryError):
                    logger.info("Out of memory: splitting a cohort of %d.", len(members))
                middle = len(members) // 2
                for half in (members[middle:], members[:middle]):
                    self._cohorts.appendleft(Cohort(self._task, self._backend, half))
            else:
                self._cohorts.rotate(-1)
                return Turn(tuple(members))
