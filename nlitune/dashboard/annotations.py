"""What each study shows in optuna-dashboard: a note that links to our page, and its heatmap."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
import optuna_dashboard
import pandas as pd
import plotly.graph_objects as go
from optuna.storages import BaseStorage
from sqlalchemy.exc import SQLAlchemyError

from nlitune.analysis import spread
from nlitune.analysis.points import canonical, numeric, varying
from nlitune.analysis.surface import surface
from nlitune.dashboard.pages import ROOT
from nlitune.errors import NlituneError
from nlitune.phrases import count
from nlitune.report.figures import search, tuning
from nlitune.report.figures.style import Figure
from nlitune.results.status import StudyStatus, read_status
from nlitune.storage.database import Database

logger = logging.getLogger(__name__)

NOTE = f"[All studies, and the report across them]({ROOT})"
FIGURE_ID = "nlitune-heatmap"
EVERY_SECONDS = 10


class Annotator:
    """Keeps the notes and heatmaps up to date, writing only where something has changed."""

    def __init__(self, database: Database, storage: BaseStorage) -> None:
        self._database = database
        self._storage = storage
        self._shown: dict[tuple[str, str, int], tuple[int, int]] = {}  # cells done, and epochs
        self._has_warned = False

    def update(self) -> None:
        """One pass. A failure is reported once, and the next pass tries again."""
        try:
            for status in read_status(self._database).studies:
                self._annotate(status)
        except (NlituneError, SQLAlchemyError, optuna.exceptions.OptunaError) as error:
            if not self._has_warned:
                # Another library's message may hold the URL, and so the password.
                cause = error if isinstance(error, NlituneError) else type(error).__name__
                logger.warning("The studies' notes and heatmaps are not being saved: %s", cause)
            self._has_warned = True

    @contextmanager
    def running(self) -> Iterator[None]:
        """Update now, and then in the background."""
        stop = threading.Event()

        def repeat() -> None:
            while not stop.wait(EVERY_SECONDS):
                self.update()

        self.update()
        thread = threading.Thread(target=repeat, name="annotator", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(5)

    def _annotate(self, status: StudyStatus) -> None:
        key = status.study.uuid, status.study.name, status.study.id
        progress = status.counts["done"], sum(cell.epochs for cell in status.cells)
        if self._shown.get(key) == progress:
            return
        try:
            study = optuna.load_study(study_name=status.study.name, storage=self._storage)
            # The note is the user's too, so the link is added below whatever it holds.
            if key not in self._shown and f"]({ROOT})" not in (
                note := optuna_dashboard.get_note(study)
            ):
                optuna_dashboard.save_note(study, f"{note}\n\n{NOTE}".lstrip())
            if figure := study_figure(status):
                figure = go.Figure(figure).update_layout(template="none")
                optuna_dashboard.save_plotly_graph_object(study, figure, graph_object_id=FIGURE_ID)
        except KeyError:  # the study was renamed or deleted meanwhile
            return
        self._shown[key] = progress


def study_figure(status: StudyStatus) -> Figure | None:
    """Dev accuracy: a heatmap for a grid, and a surface for a search's finished trials.

    A grid's cells end together, perhaps after hours, so its heatmap also has the best so far.
    """
    is_grid = status.study.settings.sampler == "grid"
    states = ("done", "running", "waiting") if is_grid else ("done",)
    cells = pd.DataFrame(
        {
            "values": {name: canonical(value) for name, value in cell.parameters.items()},
            "point": f"trial {cell.trial}",
            "dev_score": cell.dev_loss,
            "dev_accuracy": cell.dev_accuracy,
            "is_done": cell.state == "done",
        }
        for cell in status.cells
        if cell.state in states and cell.stop_reason != "pruned" and cell.dev_accuracy is not None
    )
    if cells.empty:
        return None
    figure = None
    if is_grid:
        if (table := spread.heatmap(cells, "dev_accuracy")) is not None:
            figure = tuning.heatmap(table, "Dev accuracy (%)")
    elif (parameters := numeric(varying(cells))).shape[1] >= 2:
        x, y = parameters.iloc[:, 0], parameters.iloc[:, 1]
        if found := surface(x, y, cells["dev_accuracy"]):
            figure = search.surface_figure(found, x, y, cells, "dev_accuracy")
    if figure:
        title = f"Dev accuracy (%) of {count(len(cells), 'complete trial')}"
        if unfinished := (~cells["is_done"]).sum():
            title = f"Dev accuracy (%) so far: {unfinished} of {len(cells)} cells unfinished"
        figure["layout"] |= {"title": {"text": title}, "height": 450, "margin": {"t": 80}}
    return figure
