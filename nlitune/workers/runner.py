"""One worker on one study: claim cells, train them a step at a time, and record the results."""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from nlitune.curves import Curve
from nlitune.data.encoded import EncodedData
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.phrases import point
from nlitune.search.history import SHOWN, Observation, read_history
from nlitune.search.search import Search
from nlitune.specs.trial import TrialConfig
from nlitune.storage.cells import MAX_FAILURES
from nlitune.storage.checkpoint_files import is_final
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.training.checkpoints import require_room
from nlitune.training.cohort import FAILURES
from nlitune.training.cohorts import Cohorts
from nlitune.training.engines import Backend, choose_backend
from nlitune.training.faults import Fault, is_out_of_memory
from nlitune.training.progress import TrialProgress
from nlitune.training.scoring import Result, score
from nlitune.training.sizing import weight_budget
from nlitune.workers.claims import Claim, ClaimRequest, Unproposed, claim_cells, stop_study
from nlitune.workers.opening import OpenStudy
from nlitune.workers.options import RunOptions
from nlitune.workers.recording import Update
from nlitune.workers.reuse import Resumed, find_earlier_work, resume, take_result
from nlitune.workers.sharing import share, should_hand_over
from nlitune.workers.stopping import Stop
from nlitune.workers.writer import ClaimedTrial, TrialWriter

logger = logging.getLogger(__name__)

DATABASE_SHARE = 0.02
"""Between two visits to the database, a worker trains so long that visits take about this share."""
VISIT_SECONDS = (1.0, 30.0)
"""The shortest and the longest such stretch."""


@dataclass(frozen=True)
class WorkerContext:
    """What stays the same for a worker from one study to the next."""

    database: Database
    home: Home
    me: Lease
    options: RunOptions
    stop: Stop
    on_trials_ended: Callable[[], None]
    faults: Collection[Fault] = ()


class StudyRunner:
    def __init__(self, worker: WorkerContext, opened: OpenStudy, search: Search) -> None:
        self._worker, self._database, self._search = worker, worker.database, search
        self._opened, self._study, self._local = opened, opened.study, opened.local
        # All are placed, so that what a fallback device refuses is no cell's failure.
        self.backend, *_ = (self._place(config)[1] for config in self._local.spec.probes)
        independent = bool(search.grid) and not search.follows_results
        self._cohorts = Cohorts(self._place, independent=independent)
        self.writer = TrialWriter(
            worker.database, worker.home, opened.study, worker.me, self._constrained
        )
        self.held = self.writer.held
        self._budget = weight_budget(self.backend.device) * self._study.record.pairs["train"]
        self._next_visit = 0.0
        self._errors_seen: set[str] = set()

    def claim(self, open_studies: int = 1) -> None:
        """Take what more this worker may, until some of it needs training or nothing is left."""
        while not any(held.claim.is_last_try for held in self.held.values()):
            self._worker.stop.poll()
            claims = self._take_claims(open_studies)
            expected = len(self.held) + len(claims)
            if claims:
                self._start(claims)
            if len(self.held) == expected:
                return
            self._after_endings()

    def step(self, studies_held: int) -> bool:
        """Advance a cohort by a step, if its device is ready. Returns whether it was."""
        if not self._ready():
            return False
        outcome = self._cohorts.step(self._worker.stop.poll)
        held_before = len(self.held)
        if outcome.error:
            self._fail(self.held[outcome.trials[0].key].claim, outcome.error)
        else:
            self._judge(outcome.trials)
        has_room = len(self.held) < held_before
        if has_room:
            self._after_endings()
        if time.monotonic() - self.writer.last_save >= self._worker.options.checkpoint_seconds:
            self.writer.checkpoint()
        if time.monotonic() >= self._next_visit:
            self._visit(studies_held)
        elif has_room:
            self.claim()
        self._ready()  # so that a GPU works while the host turns to another study
        return True

    def _ready(self) -> bool:
        self._cohorts.keep(held.progress for held in self.held.values())
        return self._cohorts.ready()

    def _visit(self, studies_held: int) -> None:
        """Store the new steps, then give work to an idle worker or take more."""
        started = time.monotonic()
        self.writer.report()
        if self._search.known_steps is not None:
            self._learn()
        is_wanted_elsewhere = self._is_wanted_elsewhere()
        # Reading the cells to claim more costs about as much again.
        cost = 2 * (time.monotonic() - started) * studies_held
        if is_wanted_elsewhere:
            cells = share({cell: self._opened.cost(cell) for cell in self.held}, parts=2)
            logger.info("%s: handing %d cells to an idle worker.", self._study.name, len(cells))
            self.writer.save(cells)
            self.writer.end(cells, stop_reason="interrupted")
        else:
            self.claim()
        shortest, longest = VISIT_SECONDS
        self._next_visit = time.monotonic() + min(longest, max(shortest, cost / DATABASE_SHARE))

    def _is_wanted_elsewhere(self) -> bool:
        least_epochs = self._study.spec.base.least_epochs
        return len(self.held) > 1 and self._database.read(
            should_hand_over,
            self._worker.me,
            self._study.uuid,
            self._worker.options.parallel,
            cheap_to_restart=all(2 * h.progress.epochs < least_epochs for h in self.held.values()),
        )

    def _learn(self) -> None:
        known_steps = self._search.known_steps
        self._search.learn(self._database.read(read_history, self._study.uuid, known_steps))
        if self._search.take_stop_request():
            self._database.write(stop_study, self._study.uuid)

    def _constrained(self, update: Update) -> Update:
        claim, found, column = update.claim, update.attributes, self._study.spec.objective.column
        has_result = found.get("stop_reason") not in (None, "interrupted", "error")
        if not (self._search.may_constrain and has_result and found.get(column) is not None):
            return update
        found = {"weights": self._local.size(claim.config).trained, **found}
        result = Observation(
            claim.cell,
            claim.parameters,
            "PRUNED" if found["stop_reason"] == "pruned" else "COMPLETE",
            found[column],
            len(update.curve),
            new_values=list(update.curve[column]),
            attributes={key: found[key] for key in SHOWN if found.get(key) is not None},
        )
        constraints = self._search.constraints_on(result)
        return replace(update, constraints={k: float(v) for k, v in constraints.items()})

    def _after_endings(self) -> None:
        if self._search.follows_results:
            self._learn()
        self._worker.on_trials_ended()

    def _take_claims(self, open_studies: int) -> list[Claim]:
        worker, search = self._worker, self._search
        request = ClaimRequest(
            set(self.held), self._opened.cost, self._budget, worker.options, open_studies
        )
        while True:
            answer = self._database.write(claim_cells, self._study.uuid, worker.me, search, request)
            if not isinstance(answer, Unproposed):
                if answer and search.follows_results:
                    self._learn()
                return answer
            self._learn()
            made = {cell: search.propose(cell, fixed) for cell, fixed in answer.enqueued.items()}
            request = replace(request, proposals={**request.proposals, **made})

    def _start(self, claims: Sequence[Claim]) -> None:
        """End the claims whose results the database has, and start the rest from the furthest."""
        home, study = self._worker.home, self._study
        earlier = self._database.read(find_earlier_work, home, study, claims)
        taken = {c: take_result(home, study, earlier[c], self._worker.me.id) for c in earlier}
        if results := list(filter(None, taken.values())):
            self.writer.send(results)
            sources = ", ".join(sorted({result.attributes["reused_from"] for result in results}))
            logger.info("%s: reusing %d results of %s.", study.name, len(results), sources)

        started: list[ClaimedTrial] = []
        restarted: Counter[str] = Counter()
        for claim in (claim for claim in claims if not taken[claim.cell]):
            resumed = resume(home, study, claim, earlier[claim.cell])
            if resumed is None and claim.saved_on:
                restarted[claim.saved_on] += 1
            try:
                self.held[claim.cell] = self._take_in(claim, resumed)
            except FAILURES as error:
                self._fail(claim, error)
            else:
                started.append(self.held[claim.cell])
        for host, count in restarted.items():
            logger.warning(
                "%s: starting %d cells again from epoch 0, because their checkpoints, saved on %s, "
                "are not in %s. Workers resume each other's cells when they share $NLITUNE_HOME.",
                *(study.name, count, host, home.checkpoints),
            )
        if started:
            finals = min(len(started), study.spec.keep_weights or len(started))
            largest = max(self._local.size(held.claim.config).saved for held in started)
            require_room(home.checkpoints, weights=largest, resumable=1, final=finals)
        self._cohorts.add(held.progress for held in started)
        if under_way := [held for held in started if held.progress.steps]:
            self._go_on_from(under_way)

    def _take_in(self, claim: Claim, resumed: Resumed | None) -> ClaimedTrial:
        data, backend = self._place(claim.config)
        resumed = resumed or Resumed(TrialProgress.fresh(claim.cell, claim.config, data))
        notes = {"weights": self._local.size(claim.config).trained, **backend.provenance}
        if resumed.continued_from:
            notes["continued_from"] = resumed.continued_from
        return ClaimedTrial(claim, resumed.progress, notes, resumed.own_file)

    def _place(self, config: TrialConfig) -> tuple[EncodedData, Backend]:
        data, options = self._local.data(config), self._worker.options
        device = torch.device(options.device)
        return data, choose_backend(options.engine, device, config, data, self._worker.faults)

    def _go_on_from(self, resumed: Sequence[ClaimedTrial]) -> None:
        epoch = min(held.progress.epochs for held in resumed)
        logger.info("%s: resuming %d cells after epoch %g.", self._study.name, len(resumed), epoch)
        self.writer.report()
        if self._search.follows_results:
            self._learn()
        # Nothing may be left to do but the scoring. A last checkpoint that its protocol would
        # train on is a pruned trial's, whose result the database missed.
        last = [held for held in resumed if held.resumed_from and is_final(held.resumed_from.name)]
        self._finish(
            [held.progress for held in resumed], {held.claim.cell: "pruned" for held in last}
        )

    def _judge(self, trials: Sequence[TrialProgress]) -> None:
        """Tell the pruner of a step, and finish the trials that it or their protocol stops."""
        column = self._study.spec.objective.column
        pruned = self._search.report({t.key: (t.steps, t.curve[column][-1]) for t in trials})
        late = {trial.key: "deadline" for trial in trials if self._is_out_of_time(trial)}
        self._finish(trials, late | dict.fromkeys(pruned, "pruned"))

    def _is_out_of_time(self, trial: TrialProgress) -> bool:
        next_step = (trial.pace or 0) / trial.config.evaluations
        return time.time() + next_step > self._worker.options.deadline

    def _finish(self, trials: Sequence[TrialProgress], cut_short: Mapping[int, str]) -> None:
        verdicts = {t: t.stop_reason() or cut_short.get(t.key) for t in trials}
        reasons = {t: reason for t, reason in verdicts.items() if reason and t.key in self.held}
        if not reasons:
            return
        self._cohorts.keep(h.progress for h in self.held.values() if h.progress not in reasons)
        results = self._test([trial for trial in reasons if trial.best_step])
        self.writer.finish(
            {t.key: why for t, why in reasons.items() if t.key in self.held}, results
        )
        for trial in (trial for trial in reasons if reasons[trial] == "diverged"):
            name, where = self._study.name, point(trial.config.point)
            logger.warning("%s: %s diverged in epoch %g.", name, where, trial.epochs)

    def _test(self, trials: Sequence[TrialProgress]) -> dict[int, Result]:
        """Together where they can be, and otherwise one by one. One that still raises fails."""
        places = {self._place(trial.config) for trial in trials}
        poll, test = self._worker.stop.poll, not self._study.spec.by_tune
        if len(places) == 1:
            data, backend = places.pop()
            try:
                return score(data, backend, trials, poll, test=test)
            except FAILURES as error:
                if len(trials) == 1 or not is_out_of_memory(error):
                    backend.raise_if_at_fault(error, trials[0].config)
                if len(trials) == 1:
                    self._fail(self.held[trials[0].key].claim, error)
                    return {}
        return {key: result for trial in trials for key, result in self._test([trial]).items()}

    def _fail(self, claim: Claim, error: BaseException) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        message = str(error) if isinstance(error, NlituneError) else message
        if message not in self._errors_seen:
            self._errors_seen.add(message)
            logger.warning("%s: %s failed. %s", self._study.name, point(claim.parameters), message)
        ending = {"stop_reason": "error", "error": message}
        if claim.cell in self.held:
            self.writer.save([claim.cell])
            self.writer.end([claim.cell], **ending)
        else:  # its model refused the values, and would again
            last_try = {"failures": MAX_FAILURES} if not isinstance(error, MemoryError) else {}
            if isinstance(error, NlituneError) and 0 < len(self._search.grid) <= claim.cell:
                last_try["withdrawn"] = True  # an enqueued point, which the grid can do without
            self.writer.send([Update(claim, Curve(), {**ending, **last_try})])
