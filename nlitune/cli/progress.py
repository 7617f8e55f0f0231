"""One progress display for any number of workers. It shows what the database says."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from nlitune import phrases
from nlitune.cli.console import err
from nlitune.errors import NlituneError
from nlitune.results.status import Status, StudyStatus, read_status
from nlitune.workers.run import Run

LOG_SECONDS = (10, 600)
"""In a log, lines start this far apart and thin out to this, so that days of them stay short."""
ANNOUNCED_SECONDS = 600
"""A run that will take longer says so at its start."""


@contextmanager
def showing_progress(run: Run) -> Iterator[None]:
    """Follow a run while the block lasts: a live table on a terminal, plain lines in a log."""
    ended = threading.Event()
    live = Live(console=err, transient=True, auto_refresh=False, redirect_stdout=False)
    log = _Log()

    def follow() -> None:
        pause = 0.5
        while not ended.wait(pause):
            started = time.monotonic()
            with suppress(NlituneError):  # the workers say when the database is away
                status = read_status(run.database, run.studies)
                log.announce_time(status)
                if err.is_interactive:
                    live.update(_table(status), refresh=True)
                else:
                    log.write(status)
            pause = min(60.0, max(1.0, 100 * (time.monotonic() - started)))

    thread = threading.Thread(target=follow, name="progress", daemon=True)
    if err.is_interactive:
        live.start()
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(timeout=5)
        live.stop()


def _figures(study: StudyStatus) -> tuple[str, str, str, str]:
    """Cells, epoch, best so far and time left."""
    counts = study.counts
    cells = f"{counts['done']}/{len(study.cells)} done, {counts['running']} running"
    cells += f", {counts['failed']} failed" if counts["failed"] else ""
    best = study.best
    score = (
        f"dev {phrases.loss(best.dev_loss)}, {phrases.percent(best.dev_accuracy)}" if best else ""
    )
    left = "" if study.seconds_left is None else f"{phrases.duration(study.seconds_left)} left"
    return cells, f"epoch {study.epoch}", score and f"best {score}", left


def _overall(status: Status) -> str:
    done = sum(study.is_complete for study in status.studies)
    left = f"; {phrases.duration(status.seconds_left)} left" if status.seconds_left else ""
    return f"{done} of {len(status.studies)} studies complete{left}"


def _table(status: Status) -> Table:
    table = Table.grid()
    for study in status.studies:
        if study.counts["running"]:
            heading = Table.grid(padding=(0, 2))
            heading.add_row(study.study.name, ProgressBar(1, study.fraction_done, width=20))
            table.add_row(heading)
            table.add_row("  " + " · ".join(filter(None, _figures(study))))
    if len(status.studies) > 1:
        table.add_row(_overall(status))
    return table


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
            name, figures = study.study.name, _figures(study)
            when, said = self._last.get(name, (-gap, ()))
            if study.counts["running"] and figures[:3] != said and now - when >= gap:
                err.print(f"{name}: {'; '.join(filter(None, figures))}")
                self._last[name] = now, figures[:3]
            elif study.is_complete and name in self._last:
                del self._last[name]
                overall = f" ({_overall(status)})" if len(status.studies) > 1 else ""
                err.print(f"{name}: complete; {figures[2]}{overall}")
