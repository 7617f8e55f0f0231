"""One progress display for any number of workers. It shows what the database says."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nlitune import phrases
from nlitune.errors import NlituneError
from nlitune.metrics import describe
from nlitune.results.status import Status, StudyStatus
from nlitune.results.watching import Watcher, read_status
from nlitune.storage.database import Database

MOST_SHOWN = 8
"""Studies at a time, so that the display fits a screen."""

View = Callable[[Status], RenderableType]


@contextmanager
def showing_progress(
    database: Database, uuids: Collection[str], view: View | None = None
) -> Iterator[None]:
    """Show these studies' progress while the block lasts, in a notebook or on a terminal."""
    console, view = Console(stderr=True), view or table
    if console.is_jupyter:
        # Rich's own live display would need ipywidgets, which a kernel may lack.
        from IPython.display import display  # type: ignore[import-not-found, unused-ignore]

        output = display(Text("Starting."), display_id=True)
        with following(database, uuids, lambda status: output.update(view(status))):
            yield
        with suppress(NlituneError):
            output.update(Text(overall(read_status(database, uuids))))
    elif console.is_interactive:
        with live_table(console, view) as show, following(database, uuids, show):
            yield
    else:
        yield


@contextmanager
def following(
    database: Database, uuids: Collection[str], *viewers: Callable[[Status], None]
) -> Iterator[None]:
    """Hand the studies' status to each viewer, as often as costs about 1% of the time."""
    ended = threading.Event()

    def follow() -> None:
        pause, watcher = 0.5, Watcher()
        while not ended.wait(pause):
            started = time.monotonic()
            with suppress(NlituneError):  # the workers say when the database is away
                status = database.read(watcher.read, uuids)
                for show in viewers:
                    show(status)
            pause = min(60.0, max(1.0, 100 * (time.monotonic() - started)))

    thread = threading.Thread(target=follow, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(timeout=5)


@contextmanager
def live_table(console: Console, view: View | None = None) -> Iterator[Callable[[Status], None]]:
    """A viewer that redraws its table on a terminal, and leaves nothing behind."""
    # Printing to a terminal must go above the table, but output to a file must stay there.
    shares_screen = Console().is_terminal
    with Live(
        console=console, transient=True, auto_refresh=False, redirect_stdout=shares_screen
    ) as live:
        yield lambda status: live.update((view or table)(status), refresh=True)


def table(status: Status) -> Table:
    rows = Table.grid()
    running = [study for study in status.studies if study.state == "running"]
    for study in running[:MOST_SHOWN]:
        name = phrases.printable(study.study.name)
        heading = Table.grid(padding=(0, 2))
        heading.add_row(Text(name), ProgressBar(1, study.fraction_done, width=20))
        rows.add_row(heading)
        rows.add_row("  " + " · ".join(filter(None, figures(study))))
    if len(running) > MOST_SHOWN:
        rows.add_row(f"and {len(running) - MOST_SHOWN} more running")
    if len(status.studies) > 1:
        rows.add_row(overall(status))
    return rows


def figures(study: StudyStatus) -> tuple[str, str, str, str]:
    """Cells, epoch, best so far and time left."""
    best = study.best
    return (
        study.tally,
        f"epoch {phrases.epoch(study.epoch)}",
        f"best {describe(study.metric, best.get)}" if best else "",
        "" if study.seconds_left is None else f"{phrases.duration(study.seconds_left)} left",
    )


def overall(status: Status) -> str:
    left = f"; {phrases.duration(status.seconds_left)} left" if status.seconds_left else ""
    return f"{status.states['done']} of {phrases.count(len(status.studies), 'study')} done{left}"
