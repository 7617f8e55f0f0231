"""A worker's stint on one study: claim cells, train them, and go on until it holds none."""

import logging
import time
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.phrases import point
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.studies import Study
from nlitune.training.cohort import Roster
from nlitune.training.member import TrialProgress
from nlitune.training.scoring import score
from nlitune.training.sizing import weight_budget
from nlitune.workers.claims import ClaimRequest, claim_cells
from nlitune.workers.options import RunOptions
from nlitune.workers.preparing import PreparedStudy
from nlitune.workers.reporter import ClaimedTrial, Ending, Reporter
from nlitune.workers.resuming import find_legacy, start_members
from nlitune.workers.sharing import share, should_hand_over
from nlitune.workers.stopping import Interrupted, Stop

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


class StudyRunner:
    def __init__(self, post: WorkerContext, study: Study, equipment: PreparedStudy) -> None:
        self._post = post
        self._study = study
        self._equipment = equipment
        self._task = equipment.task
        self._roster = Roster(equipment.task, equipment.backend)
        self._reporter = Reporter(post.database, post.home, study, post.me.id)
        self._held = self._reporter.held
        self._legacy = post.database.read(find_legacy, post.home, study)
        self._provenance = equipment.provenance()
        self._budget = weight_budget(equipment.backend.device) * len(equipment.task.data.train)
        self._next_visit = 0.0
        self._errors_seen: set[str] = set()

    def run(self, open_studies: int) -> None:
        """Train until no cell is held or can be claimed. No claim outlives an orderly exit."""
        try:
            self._claim(open_studies)
            while self._held:
                self._turn()
        except Interrupted:
            try:
                self._release(self._held)
            finally:
                self._abandon()
            raise
        except Exception:
            self._abandon()
            raise

    def _turn(self) -> None:
        self._roster.keep(holding.member for holding in self._held.values())
        turn = self._roster.step(self._post.stop.poll)
        held_before = len(self._held)
        if turn.error:
            self._fail(turn.members[0], turn.error)
        else:
            self._judge(turn.members)
        if time.monotonic() - self._reporter.last_save >= self._post.options.checkpoint_seconds:
            self._reporter.checkpoint()
        if time.monotonic() >= self._next_visit:
            self._visit()
        elif len(self._held) < held_before:
            self._claim()

    def _visit(self) -> None:
        """Store the new epochs, then give work to an idle worker or take more."""
        started = time.monotonic()
        self._reporter.report()
        if self._is_wanted_elsewhere():
            cells = share({cell: self._equipment.cost(cell) for cell in self._held}, parts=2)
            logger.info("%s: handing %d cells to an idle worker.", self._study.name, len(cells))
            self._release(cells)
        else:
            self._claim()
        ended = time.monotonic()
        shortest, longest = VISIT_SECONDS
        self._next_visit = ended + min(longest, max(shortest, (ended - started) / DATABASE_SHARE))

    def _is_wanted_elsewhere(self) -> bool:
        post = self._post
        return len(self._held) > 1 and post.database.read(
            should_hand_over,
            post.me,
            self._study.uuid,
            post.options.parallel,
            cheap_to_restart=all(
                2 * holding.member.epochs < self._task.protocol.least_epochs
                for holding in self._held.values()
            ),
        )

    def _claim(self, open_studies: int = 1) -> None:
        post, equipment = self._post, self._equipment
        post.stop.poll()
        if any(holding.claim.is_last_try for holding in self._held.values()):
            return
        appetite = ClaimRequest(
            set(self._held), equipment.cost, self._budget, post.options, open_studies
        )
        claims = post.database.write(
            claim_cells, self._study.uuid, post.me, equipment.sampler, appetite, self._provenance
        )
        if not claims:
            return
        members = start_members(post.home, self._study, self._task, claims, self._legacy)
        for claim, member in zip(claims, members, strict=True):
            self._held[claim.cell] = ClaimedTrial(claim, member)
            for number, epoch in enumerate(member.curve, 1):
                self._reporter.board.record(claim.cell, number, epoch.dev_loss)
        self._roster.add(members)
        if any(member.epochs for member in members):
            self._reporter.report()
            # Nothing may be left to do but the scoring. Of the checkpoints that the protocol
            # would train on, only a pruned trial's lacks the weights for that.
            self._finish(
                {
                    member: self._stop_reason(member)
                    or ("pruned" if member.best_weights and not member.state.weights else None)
                    for member in members
                }
            )

    def _judge(self, members: Sequence[TrialProgress]) -> None:
        """Finish the members that their protocol or the pruner stops after this epoch."""
        board, pruner = self._reporter.board, self._equipment.pruner
        for member in members:
            board.record(member.key, member.epochs, member.curve[-1].dev_loss)
        self._finish(
            {
                member: self._stop_reason(member)
                or ("pruned" if pruner.should_prune(board, member.key, member.epochs) else None)
                for member in members
            }
        )

    def _stop_reason(self, member: TrialProgress) -> str | None:
        return member.stop_reason(self._task.protocol)

    def _finish(self, verdicts: dict[TrialProgress, str | None]) -> None:
        reasons = {member: reason for member, reason in verdicts.items() if reason}
        if not reasons:
            return
        self._roster.keep(h.member for h in self._held.values() if h.member not in reasons)
        tested = [member for member in reasons if member.best_epoch]
        try:
            scores = score(self._task, self._equipment.backend, tested, self._post.stop.poll)
        except Exception as error:
            if len(reasons) == 1:
                self._fail(tested[0], error)
            else:
                for member, reason in reasons.items():
                    self._finish({member: reason})
            return
        self._reporter.end({m.key: Ending(reasons[m], scores.get(m.key)) for m in reasons})
        for member in (member for member in reasons if reasons[member] == "diverged"):
            logger.warning(
                "%s: %s diverged in epoch %d.",
                self._study.name,
                point(member.parameters),
                member.epochs,
            )

    def _fail(self, member: TrialProgress, error: Exception) -> None:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        if message not in self._errors_seen:
            self._errors_seen.add(message)
            logger.warning("%s: %s failed. %s", self._study.name, point(member.parameters), message)
        self._reporter.end({member.key: Ending("error", error=message)})

    def _release(self, cells: Iterable[int]) -> None:
        self._reporter.end({cell: Ending("interrupted") for cell in cells})

    def _abandon(self) -> None:
        """Free what is still held without saving it: the disk may be what failed."""
        if self._held:
            with suppress(NlituneError):  # then the lease runs out
                self._reporter.end({cell: Ending("interrupted") for cell in self._held}, save=False)
