"""A run's progress on the command line: a live table on a terminal, plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from nlitune import phrases
from nlitune.cli.console import err
from nlitune.results.progress import figures, following, live_table, overall
from nlitune.results.status import Status
from nlitune.workers.run import Run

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
        unpruned = all(study.study.settings.pruner == "none" for study in left)
        if unpruned and (status.seconds_left or 0) > ANNOUNCED_SECONDS:
            what = f"the {len(left)} studies take" if left[1:] else f"{left[0].study.name} takes"
            time_left = phrases.duration(status.seconds_left)
            err.print(f"At this pace {what} {time_left} more, if no dev loss improves again.")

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
