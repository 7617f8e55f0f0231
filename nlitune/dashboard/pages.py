"""Our pages under `/nlitune`: the live matrix, and the report on what has finished."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import wraps

import bottle
import jinja2
from sqlalchemy import Connection

from nlitune import phrases
from nlitune.dashboard.matrix import matrices
from nlitune.errors import NlituneError
from nlitune.report.report import PAGE, Report, templates
from nlitune.results.loading import results_of
from nlitune.results.status import Status, read_status
from nlitune.results.tables import Results
from nlitune.storage.database import Database
from nlitune.storage.studies import read_studies

ROOT = "/nlitune"

_TYPES = {"html": "text/html", "csv": "text/csv", "tex": "text/plain"}
_templates = templates.overlay(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("nlitune.dashboard"), jinja2.PackageLoader("nlitune.report")]
    )
)


class LatestReport:
    """The report, made when it is asked for and kept until another trial ends."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._edition = ""
        self._report: Report | None = None

    def file(self, name: str) -> str | None:
        """Only the page brings the report up to date, so that its tables' files agree with it."""
        with self._lock:
            if name == PAGE or self._report is None:
                status = read_status(self._database)
                if not totals(status)["done"]:
                    return None
                if edition(status) != self._edition or self._report is None:
                    self._report = Report.of(self._database.read(_results))
                    self._edition = edition(status)
            return self._report.file(name)


def totals(status: Status) -> Counter[str]:
    """How many cells are in each state, over all studies."""
    return Counter(cell.state for study in status.studies for cell in study.cells)


def edition(status: Status) -> str:
    """A text that changes when a trial ends, or a study is added, renamed or deleted."""
    ends = [
        (
            found.study.uuid,
            found.study.name,
            len(found.cells),
            found.counts["done"],
            found.counts["failed"],
        )
        for found in status.studies
    ]
    return f"{hash(tuple(ends)):x}"


def pages(database: Database) -> bottle.Bottle:
    app, latest = bottle.Bottle(), LatestReport(database)
    app.install(_answering_plainly)

    def render(template: str) -> str:
        status = read_status(database)
        return _templates.get_template(template).render(
            database=database.label,
            status=status,
            totals=totals(status),
            edition=edition(status),
            matrices=matrices(status.studies),
            phrases=phrases,
        )

    @app.get([ROOT, f"{ROOT}/"])
    def home() -> str:
        return render("live.html")

    @app.get(f"{ROOT}/matrix")
    def matrix() -> str:
        return render("matrix.html")

    @app.get([f"{ROOT}/report", f"{ROOT}/report/"])
    def report() -> None:
        bottle.redirect(f"{ROOT}/report/{PAGE}")

    @app.get(f"{ROOT}/report/<name>")
    def report_file(name: str) -> str | bottle.HTTPResponse:
        if (text := latest.file(name)) is None:
            return _plain(404, "There is no such file, or no trial has finished yet.")
        bottle.response.content_type = f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
        return text

    return app


def _results(connection: Connection) -> Results:
    return results_of(connection, read_studies(connection), curves=True, predictions=True)


def _answering_plainly(route: Callable[..., object]) -> Callable[..., object]:
    """Nothing is cached, and a database that is away gets its message and no traceback."""

    @wraps(route)
    def answer(**arguments: str) -> object:
        bottle.response.set_header("Cache-Control", "no-store")
        try:
            return route(**arguments)
        except NlituneError as error:
            return _plain(503, str(error))

    return answer


def _plain(status: int, text: str) -> bottle.HTTPResponse:
    return bottle.HTTPResponse(text, status, {"Content-Type": "text/plain; charset=utf-8"})
