"""A run's progress on the command line: a live table on a terminal, plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from nlitune import phrases
from nlitune.cli.console import err, out
from nlitune.cli.summary import print_cells, print_summary
from nlitune.errors import NlituneError
from nlitune.results.progress import figures, following, live_table, overall
from nlitune.results.status import Status
from nlitune.results.watching import read_status
from nlitune.workers.run import Run

STOPPED = "\nStopped. The same command goes on from the last checkpoints."
LOG_SECONDS = (10, 600)
"""In a log, lines start this far apart and thin out to this, so that days of them stay short."""
ANNOUNCED_SECONDS = 600
"""A run that will take longer says so at its start."""


@contextmanager
def showing_progress(run: Run) -> Iterator[None]:
    log = _Log()
    with (
        live_table(err) if err.is_interactive else nullcontext(log.write) as show,
        following(run.database, run.studies, log.announce_time, show),
    ):
        yield


@contextmanager
def showing_progress_and_summary(run: Run) -> Iterator[None]:
    try:
        with showing_progress(run):
            yield
    except (KeyboardInterrupt, SystemExit):
        with suppress(NlituneError):  # the database may be away
            studies = read_status(run.database, run.studies).studies
            for study in studies:
                print_cells(study, "waiting")
            print_summary(studies)
        err.print(STOPPED)
        raise
    studies = read_status(run.database, run.studies).studies
    print_summary(studies)
    if run.skipped:
        out.print(f"Skipped for want of their inputs: {', '.join(run.skipped)}")
    if deleted := len(run.studies) - len(studies):
        out.print(f"{deleted} of the studies were deleted from the database during the run.")


class _Log:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._last: dict[str, tuple[float, tuple[str, ...]]] = {}
        self._has_announced = False

    def announce_time(self, status: Status) -> None:
        """Say once, when an epoch has been timed, how long a long run will take."""
        if self._has_announced or not any(s.counts["running"] and s.pace for s in status.studies):
            return
        self._has_announced = True
        left = [study for study in status.studies if not study.is_complete]
        unpruned = all(study.study.spec.pruner == "none" for study in left)
        if unpruned and (status.seconds_left or 0) > ANNOUNCED_SECONDS:
            what = f"the {len(left)} studies take" if left[1:] else f"{left[0].study.name} takes"
            time_left = phrases.duration(status.seconds_left)
            err.print(f"At this pace {what} {time_left} more, if no dev score improves again.")

    def write(self, status: Status) -> None:
        now = time.monotonic()
        gap = min(LOG_SECONDS[1], max(LOG_SECONDS[0], (now - self._started) / 20))
        for study in status.studies:
            name, news = study.study.name, figures(study)
            when, said = self._last.get(name, (-gap, ()))
            if study.counts["running"] and news[:3] != said and now - when >= gap:
                err.print(f"{name}: {'; '.join(filter(None, news))}")
                self._last[name] = now, news[:3]
            elif study.is_complete and name in self._last:
                del self._last[name]
                rest = f" ({overall(status)})" if len(status.studies) > 1 else ""
                err.print(f"{name}: complete; {news[2]}{rest}")
