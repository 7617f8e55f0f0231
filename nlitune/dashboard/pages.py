"""Our pages under `/nlitune`: all studies, each study, and the report on what has finished."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import bottle
import jinja2
from sqlalchemy import Connection

from nlitune import phrases
from nlitune.analysis.points import value_text
from nlitune.analysis.setups import describe_setup
from nlitune.dashboard.access import refusal
from nlitune.dashboard.confirmed import Confirmed
from nlitune.dashboard.enqueuing import enqueue
from nlitune.dashboard.figures import CurvePlot, study_heatmap
from nlitune.errors import NlituneError
from nlitune.evaluation.display import mean_and_sd
from nlitune.home import Home
from nlitune.report.heatmap import Heatmap
from nlitune.report.report import PAGE, Report, templates
from nlitune.results.loading import results_of
from nlitune.results.ranking import standing
from nlitune.results.status import Status, StudyState, StudyStatus
from nlitune.results.tables import Results
from nlitune.results.tunings import findings_time
from nlitune.results.watching import Watcher
from nlitune.storage import by_hand
from nlitune.storage.database import Database
from nlitune.storage.polling import read_outlines
from nlitune.storage.studies import Study

ROOT = "/nlitune"
STATES = get_args(StudyState)
OPEN_AT_FIRST = 3
"""So many studies show their figures unasked."""

_TYPES = {"html": "text/html", "csv": "text/csv", "tex": "text/plain"}
_templates = templates.overlay(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("nlitune.dashboard"), jinja2.PackageLoader("nlitune.report")]
    )
)


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(
        values,
        phrases=phrases,
        value_text=value_text,
        mean_and_sd=mean_and_sd,
        states=STATES,
        address_of=address_of,
        refusal=refusal(),
    )


def address_of(study: Study) -> str:
    """With its UUID, because SQLite gives a deleted study's id to the next one."""
    return f"{ROOT}/studies/{study.id}?study={study.uuid}"


def with_bar(page: str, **values: Any) -> str:
    """Another page, with our bar at its foot."""
    return page.replace("<body>", "<body>" + render("bar.html", whole=True, **values), 1)


class LatestReport:
    """The report, made when it is asked for and kept until its edition is out of date."""

    def __init__(self, database: Database, watcher: Watcher) -> None:
        self._database = database
        self._watcher = watcher
        self._lock = threading.Lock()
        self._edition = ""
        self._report: Report | None = None

    def file(self, name: str) -> str | None:
        """Only the page brings the report up to date, so that its tables' files agree with it."""
        with self._lock:
            if name == PAGE or self._report is None:
                status, results = self._database.read(self._news)
                if results:
                    self._report = Report(results, status=status)
                elif not status.counts["done"]:
                    self._report = None
                self._edition = edition(status)
            if self._report is None:
                return None
            text = self._report.file(name)
            return with_bar(text, edition=self._edition) if text and name == PAGE else text

    def _news(self, connection: Connection) -> tuple[Status, Results | None]:
        status = self._watcher.read(connection)
        if edition(status) == self._edition or not status.counts["done"]:
            return status, None
        studies = [each.study for each in status.studies]
        return status, results_of(connection, studies, curves=True, predictions=True)


def edition(status: Status) -> str:
    """A text that changes with any study's name, state or count of cells, or when `tune` ends."""
    home = Home.locate()
    tuned = [findings_time(home, each.study.uuid) for each in status.studies]
    facts = [(s.study.uuid, s.study.name, s.state, s.reason, s.tally) for s in status.studies]
    return f"{hash((*facts, *tuned)):x}"


def study_at(status: Status, path: str) -> StudyStatus | None:
    """The study that an address names, whether ours or optuna-dashboard's."""
    number = path.partition("/studies/")[2].partition("/")[0]
    return next((each for each in status.studies if str(each.study.id) == number), None)


def bar_values(status: Status, path: str) -> dict[str, Any]:
    """For the bar under optuna-dashboard's page at this address."""
    owners = {each.study.id: each.study.uuid for each in status.studies}
    return {"status": status, "found": study_at(status, path), "owners": owners}


def by_setup(studies: Iterable[StudyStatus]) -> dict[str, list[StudyStatus]]:
    """The studies that ran alike. Running setups come first, and finished ones last."""
    setups = defaultdict(list)
    for status in sorted(studies, key=lambda each: (STATES.index(each.state), -each.study.id)):
        settings = status.study.spec
        name = describe_setup(
            settings.sampler,
            settings.space.name,
            settings.protocol,
            settings.pruner,
            None if "train_epochs" in settings.space.axes else settings.base.max_epochs,
            settings.base.tag,
            settings.base.precision,
            settings.metric,
        )
        setups[name].append(status)
    return {
        name: sorted(alike, key=lambda s: (STATES.index(s.state), not s.best, s.study.name))
        for name, alike in setups.items()
    }


def pages(database: Database, watcher: Watcher, config: Path | None) -> bottle.Bottle:
    app, latest, confirmed = bottle.Bottle(), LatestReport(database, watcher), Confirmed()
    app.install(_answering_plainly)

    def overview(connection: Connection) -> dict[str, Any]:
        status = watcher.read(connection)
        setups = by_setup(status.studies)
        listed = [study for alike in setups.values() for study in alike]
        first = [each.study.id for each in listed if each.best or each.workers][:OPEN_AT_FIRST]
        asked = bottle.request.query.getall
        shown = {*map(str, first), *asked("open")} - {*asked("closed")}
        figures = {s.study.id: _figures(connection, s) for s in listed if str(s.study.id) in shown}
        return {
            "status": status,
            "setups": setups,
            "figures": figures,
            "confirmed": confirmed.read(connection, status),
            "database": database.label,
        }

    def one_study(connection: Connection, study_id: int) -> dict[str, Any]:
        status = watcher.read(connection)
        found = _find(status, study_id)
        return {
            "found": found,
            "figures": _figures(connection, found),
            "confirmed": confirmed.read(connection, status),
            "cells": sorted((cell for cell in found.cells if cell.parameters), key=standing),
            "enqueued": by_hand.read_enqueued(connection, found.study),
        }

    @app.get([ROOT, f"{ROOT}/"])
    def home() -> str:
        return render("live.html", **database.read(overview))

    @app.get(f"{ROOT}/matrix")
    def matrix() -> str:
        return render("matrix.html", **database.read(overview))

    @app.get(f"{ROOT}/studies/<study_id:int>")
    def study(study_id: int) -> str:
        return render("study.html", **database.read(one_study, study_id))

    @app.post(f"{ROOT}/studies/<study_id:int>/enqueue")
    def try_point(study_id: int) -> dict[str, str]:
        found = _find(database.read(watcher.read), study_id)
        try:
            # JSON, because a form on another site cannot send it.
            enqueue(database, found.study, bottle.request.json, config)
        except NlituneError as error:
            bottle.response.status = 400
            return {"reason": f"It was not enqueued: {error}"}
        return {"reason": "It is enqueued. The study's next free worker trains it."}

    @app.post(f"{ROOT}/studies/<study_id:int>/withdraw/<trial:int>")
    def withdraw(study_id: int, trial: int) -> dict[str, str]:
        found = _find(database.read(watcher.read), study_id)
        try:
            database.write(by_hand.withdraw, found.study.uuid, trial)
        except NlituneError as error:
            bottle.response.status = 400
            return {"reason": f"It was not withdrawn: {error}"}
        return {"reason": "It is withdrawn."}

    @app.get(f"{ROOT}/bar")
    def bar() -> str:
        status, query = database.read(watcher.read), bottle.request.query
        if query.edition:
            return render(
                "bar.html", edition=query.edition, is_stale=query.edition != edition(status)
            )
        return render("bar.html", **bar_values(status, query.at))

    @app.get(f"{ROOT}/live.js")
    def script() -> str:
        bottle.response.content_type = "text/javascript; charset=utf-8"
        return render("live.js")

    @app.get([f"{ROOT}/report", f"{ROOT}/report/"])
    def report() -> None:
        bottle.redirect(f"{ROOT}/report/{PAGE}")

    @app.get(f"{ROOT}/unreported")
    def unreported() -> str:
        return render("no_report.html", status=database.read(watcher.read))

    @app.get(f"{ROOT}/report/<name>")
    def report_file(name: str) -> str | bottle.HTTPResponse:
        if (text := latest.file(name)) is None:
            if name == PAGE:
                bottle.response.status = 404
                return unreported()
            return _plain(404, "There is no such file, or no trial has finished yet.")
        bottle.response.content_type = f"{_TYPES[name.rpartition('.')[2]]}; charset=utf-8"
        return text

    return app


def _find(status: Status, study_id: int) -> StudyStatus:
    """The study that a request names. A UUID outranks the id, and so follows a renaming."""
    uuid = bottle.request.query.study
    named = [
        s for s in status.studies if (s.study.uuid == uuid if uuid else s.study.id == study_id)
    ]
    if not named:
        reason = "This study was deleted." if uuid else "It may have been renamed or deleted."
        raise _excuse(404, "gone.html", reason)
    return min(named, key=lambda each: each.study.id != study_id)  # a copy has its original's UUID


def _figures(
    connection: Connection, status: StudyStatus
) -> tuple[CurvePlot | None, Heatmap | None]:
    longest = max((cell.get("steps", 0) for cell in status.cells), default=0)
    outlines = read_outlines(connection, status.study.id, longest)
    return CurvePlot.of(status, outlines), study_heatmap(status)


def _answering_plainly(route: Callable[..., object]) -> Callable[..., object]:
    """Nothing is cached, and a database that is away gets its message and no traceback."""

    @wraps(route)
    def answer(**arguments: str) -> object:
        bottle.response.set_header("Cache-Control", "no-store")
        try:
            return route(**arguments)
        except NlituneError as error:
            return _excuse(503, "away.html", str(error))

    return answer


def _excuse(status: int, template: str, reason: str) -> bottle.HTTPResponse:
    """A page for a browser that navigates here, and only the reason for a script."""
    if "text/html" in bottle.request.get_header("Accept", ""):
        return bottle.HTTPResponse(render(template, reason=reason), status)
    return _plain(status, reason)


def _plain(status: int, text: str) -> bottle.HTTPResponse:
    return bottle.HTTPResponse(text, status, {"Content-Type": "text/plain; charset=utf-8"})
