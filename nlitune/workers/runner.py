"""One worker on one study: claim cells, train them an epoch at a time, and record the results."""

import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.phrases import point
from nlitune.search.history import read_history
from nlitune.search.search import Search
from nlitune.storage.cells import MAX_FAILURES
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.studies import Study
from nlitune.training.checkpoints import require_room
from nlitune.training.cohort import FAILURES, Roster
from nlitune.training.progress import TrialProgress
from nlitune.training.scoring import score
from nlitune.training.sizing import weight_budget
from nlitune.workers.claims import Claim, ClaimRequest, Unproposed, claim_cells, stop_study
from nlitune.workers.options import RunOptions
from nlitune.workers.preparing import PreparedStudy
from nlitune.workers.recording import Update
from nlitune.workers.reporter import ClaimedTrial, Reporter
from nlitune.workers.reuse import Resumed, find_reusable, resume, take_result
from nlitune.workers.sharing import share, should_hand_over
from nlitune.workers.stopping import Stop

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


class StudyRunner:
    def __init__(
        self, worker: WorkerContext, study: Study, prepared: PreparedStudy, search: Search
    ) -> None:
        self._worker, self._study, self._prepared, self._search = worker, study, prepared, search
        self._database, self._task, self.backend = worker.database, prepared.task, prepared.backend
        independent = bool(search.grid) and not search.follows_results
        self._roster = Roster(self._task, self.backend, independent=independent)
        self.reporter = Reporter(worker.database, worker.home, study, worker.me)
        self.held = self.reporter.held
        self._budget = weight_budget(self.backend.device) * len(self._task.data.train)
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
        """Advance a cohort by an epoch, if its device is ready. Returns whether it was."""
        if not self._ready():
            return False
        turn = self._roster.step(self._worker.stop.poll)
        held_before = len(self.held)
        if turn.error:
            self._fail(self.held[turn.trials[0].key].claim, turn.error)
        else:
            self._judge(turn.trials)
        has_room = len(self.held) < held_before
        if has_room:
            self._after_endings()
        if time.monotonic() - self.reporter.last_save >= self._worker.options.checkpoint_seconds:
            self.reporter.checkpoint()
        if time.monotonic() >= self._next_visit:
            self._visit(studies_held)
        elif has_room:
            self.claim()
        self._ready()  # so that a GPU works while the host turns to another study
        return True

    def _ready(self) -> bool:
        self._roster.keep(held.progress for held in self.held.values())
        return self._roster.ready()

    def _visit(self, studies_held: int) -> None:
        """Store the new epochs, then give work to an idle worker or take more."""
        started = time.monotonic()
        self.reporter.report()
        if self._search.known_epochs is not None:
            self._learn()
        is_wanted_elsewhere = self._is_wanted_elsewhere()
        # Reading the cells to claim more costs about as much again.
        cost = 2 * (time.monotonic() - started) * studies_held
        if is_wanted_elsewhere:
            cells = share({cell: self._prepared.cost(cell) for cell in self.held}, parts=2)
            logger.info("%s: handing %d cells to an idle worker.", self._study.name, len(cells))
            self.reporter.save(cells)
            self.reporter.end(cells, stop_reason="interrupted")
        else:
            self.claim()
        shortest, longest = VISIT_SECONDS
        self._next_visit = time.monotonic() + min(longest, max(shortest, cost / DATABASE_SHARE))

    def _is_wanted_elsewhere(self) -> bool:
        least_epochs = self._task.protocol.in_evaluations().least_epochs
        return len(self.held) > 1 and self._database.read(
            should_hand_over,
            self._worker.me,
            self._study.uuid,
            self._worker.options.parallel,
            cheap_to_restart=all(2 * h.progress.epochs < least_epochs for h in self.held.values()),
        )

    def _learn(self) -> None:
        known_epochs = self._search.known_epochs
        self._search.learn(self._database.read(read_history, self._study.uuid, known_epochs))
        if self._search.take_stop_request():
            self._database.write(stop_study, self._study.uuid)

    def _after_endings(self) -> None:
        if self._search.follows_results:
            self._learn()
        self._worker.on_trials_ended()

    def _take_claims(self, open_studies: int) -> list[Claim]:
        worker, search = self._worker, self._search
        request = ClaimRequest(
            set(self.held),
            self._prepared.cost,
            self._budget,
            worker.options,
            open_studies,
            self._prepared.provenance,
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
        reusable = self._database.read(find_reusable, study, claims)
        results = [
            take_result(home, study, found, self._worker.me.id)
            for found in reusable.values()
            if found.result
        ]
        if results:
            self.reporter.send(results)
            donors = ", ".join(sorted({result.attributes["reused_from"] for result in results}))
            logger.info("%s: reusing %d results of %s.", study.name, len(results), donors)

        started: list[Resumed] = []
        restarted: Counter[str] = Counter()
        for claim in (claim for claim in claims if not reusable[claim.cell].result):
            found = resume(home, study, claim, reusable[claim.cell].donors)
            if found is None and claim.saved_on:
                restarted[claim.saved_on] += 1
            try:
                found = found or Resumed(
                    TrialProgress.fresh(self._task, claim.cell, claim.parameters)
                )
                weights = self._prepared.trained_weights(claim.parameters)
            except FAILURES as error:
                self._fail(claim, error)
            else:
                notes = {"weights": weights, "continued_from": found.continued_from}
                notes = {key: value for key, value in notes.items() if value is not None}
                self.held[claim.cell] = ClaimedTrial(claim, found.progress, notes)
                started.append(found)
        for host, count in restarted.items():
            logger.warning(
                "%s: starting %d cells again from epoch 0, because their checkpoints, saved on %s, "
                "are not in %s. Workers resume each other's cells when they share $NLITUNE_HOME.",
                *(study.name, count, host, home.checkpoints),
            )
        if started:
            finals = min(len(started), study.settings.model.keep_weights or len(started))
            largest = max(self._prepared.weights)
            require_room(home.checkpoints, weights=largest, resumable=1, final=finals)
        self._roster.add(found.progress for found in started)
        if resumed := [found for found in started if found.progress.epochs]:
            self._go_on_from(resumed)

    def _go_on_from(self, resumed: Sequence[Resumed]) -> None:
        epoch = min(found.progress.epochs for found in resumed) / self._task.protocol.evaluations
        logger.info("%s: resuming %d cells after epoch %g.", self._study.name, len(resumed), epoch)
        self.reporter.report()
        if self._search.follows_results:
            self._learn()
        # Nothing may be left to do but the scoring. A last checkpoint that the protocol would
        # train on is a pruned trial's.
        self._finish(
            {
                found.progress: found.progress.stop_reason(self._task.protocol)
                or ("pruned" if found.was_final else None)
                for found in resumed
                if found.progress.key in self.held
            }
        )

    def _judge(self, trials: Sequence[TrialProgress]) -> None:
        """Finish the trials that their protocol or the pruner stops after this epoch."""
        pruned = self._search.report({t.key: (t.epochs, t.curve[-1].dev_loss) for t in trials})
        self._finish(
            {
                trial: trial.stop_reason(self._task.protocol)
                or ("pruned" if trial.key in pruned else None)
                for trial in trials
            }
        )

    def _finish(self, verdicts: dict[TrialProgress, str | None]) -> None:
        reasons = {t: reason for t, reason in verdicts.items() if reason and t.key in self.held}
        if not reasons:
            return
        self._roster.keep(h.progress for h in self.held.values() if h.progress not in reasons)
        tested = [trial for trial in reasons if trial.best_epoch]
        try:
            scores = score(self._task, self.backend, tested, self._worker.stop.poll)
        except FAILURES as error:
            if len(reasons) == 1:
                self._fail(self.held[tested[0].key].claim, error)
            else:
                for trial, reason in reasons.items():
                    self._finish({trial: reason})
            return
        self.reporter.finish({trial.key: reason for trial, reason in reasons.items()}, scores)
        for trial in (trial for trial in reasons if reasons[trial] == "diverged"):
            name, where = self._study.name, point(trial.parameters)
            logger.warning("%s: %s diverged in epoch %d.", name, where, trial.epochs)

    def _fail(self, claim: Claim, error: BaseException) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        message = str(error) if isinstance(error, NlituneError) else message
        if message not in self._errors_seen:
            self._errors_seen.add(message)
            logger.warning("%s: %s failed. %s", self._study.name, point(claim.parameters), message)
        ending = {"stop_reason": "error", "error": message}
        if claim.cell in self.held:
            self.reporter.save([claim.cell])
            self.reporter.end([claim.cell], **ending)
        else:  # its model refused the values, and would again
            last_try = {"failures": MAX_FAILURES} if not isinstance(error, MemoryError) else {}
            self.reporter.send([Update(claim, [], {**ending, **last_try})])
