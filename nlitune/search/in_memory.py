"""Any Optuna sampler and pruner, on a study in memory that mirrors the one in the database.

Some samplers keep their state as pickles in their study, and a pickle from a shared database
could run anyone's code. So that state never leaves memory. Each worker builds its own by asking
for every cell, and telling every result, in the order in which they first happened.
"""

import warnings
from collections.abc import Sequence

import optuna
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import TrialState

from nlitune.search.distributions import Distributions, holding
from nlitune.search.history import Observation
from nlitune.search.samplers import Proposal, quiet_optuna
from nlitune.specs.spec import Parameters
from nlitune.specs.study import StudySpec


class StoppableStudy(optuna.Study):
    """A study whose `stop` works outside Optuna's own loop."""

    stop_requested = False

    def stop(self) -> None:
        self.stop_requested = True


class InMemoryStudy:
    def __init__(
        self,
        spec: StudySpec,
        distributions: Distributions,
        sampler: BaseSampler | None,
        pruner: BasePruner | None,
    ) -> None:
        name, self._distributions = spec.name, distributions
        self._storage = optuna.storages.InMemoryStorage()
        with quiet_optuna():
            direction = spec.objective.direction
            optuna.create_study(storage=self._storage, study_name=name, direction=direction)
        self.study = StoppableStudy(
            name, self._storage, sampler or RandomSampler(0), pruner or NopPruner()
        )
        self._trials: dict[int, optuna.Trial] = {}  # by cell, as are the rest
        self._proposals: dict[int, Proposal] = {}
        self._told: set[int] = set()
        self.steps: dict[int, int] = {}  # how many have been reported

    def ask(self, cell: int, fixed: Parameters | None) -> Proposal:
        """The sampler is asked once for each cell, however often the claim is tried."""
        if cell not in self._trials:
            if fixed:
                self.study.enqueue_trial(fixed)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Fixed parameter .* is out of range")
                trial = self._trials[cell] = self.study.ask(dict(self._distributions))
            point = {
                name: known.to_external_repr(known.to_internal_repr(trial.params[name]))
                for name, known in self._distributions.items()
            }
            self._proposals[cell] = Proposal(point, len(self._told))
        asked = self._proposals[cell]
        return Proposal(asked.parameters | (fixed or {}), asked.sampled_from, fixed)

    def catch_up(self, history: Sequence[Observation]) -> None:
        """Replay what happened in this worker's absence."""
        results = sorted((s for s in history if s.state != "RUNNING"), key=lambda s: s.ended_after)
        for seen in history:
            if seen.cell not in self._trials:
                self._tell(results[: seen.sampled_from])
                self.ask(seen.cell, seen.enqueued)
            self._correct(seen)
        self._tell(results)
        for seen in history:
            self._report_all(seen)

    def report(self, cell: int, step: int, value: float) -> bool:
        """Add a cell's next step, and say whether the pruner stops it there."""
        if cell in self._told or step != self.steps.get(cell, 0) + 1:
            return False
        self.steps[cell] = step
        self._trials[cell].report(value, step)
        return self._trials[cell].should_prune()

    def conclude(self, seen: Observation) -> dict[str, float]:
        """Tell a result before it is stored. Returns what the sampler's constraints make of it."""
        self._tell([seen])
        return self._storage.get_trial(self._trials[seen.cell]._trial_id).constraints

    def _correct(self, seen: Observation) -> None:
        """An unseeded sampler does not repeat itself, so give the trial its true point."""
        if self._proposals[seen.cell].parameters == seen.parameters:
            return
        self._proposals[seen.cell] = Proposal(seen.parameters, seen.sampled_from)
        for name, known in holding(self._distributions, seen.parameters).items():
            value = known.to_internal_repr(seen.parameters[name])
            self._storage.set_trial_param(self._trials[seen.cell]._trial_id, name, value, known)

    def _report_all(self, seen: Observation) -> None:
        # The pruner is asked again, since some note a trial's rung only then.
        for step, value in seen.new_steps:
            self.report(seen.cell, step, value)

    def _tell(self, results: Sequence[Observation]) -> None:
        for seen in results:
            if seen.cell in self._told or seen.cell not in self._trials:
                continue
            self._report_all(seen)
            trial, state = self._trials[seen.cell], TrialState[seen.state]
            if state == TrialState.PRUNED and seen.cell not in self.steps:
                trial.report(seen.value or 0.0, seen.steps)
            for key, value in seen.attributes.items():
                trial.set_user_attr(key, value)
            self._told.add(seen.cell)
            self.study.tell(trial, seen.value if state == TrialState.COMPLETE else None, state)
