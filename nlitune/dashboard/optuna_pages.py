"""optuna-dashboard, with its answers and its changes put right."""

import functools
import gzip
import json
import logging
import re
from collections.abc import Callable
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import bottle
import optuna_dashboard
from optuna.storages import RDBStorage
from optuna_dashboard._importance import param_importance_cache

from nlitune.dashboard.figures import study_heatmap
from nlitune.dashboard.pages import ROOT, bar_values, study_at, with_bar
from nlitune.errors import NlituneError
from nlitune.report.figures import style
from nlitune.report.heatmap import Heatmap
from nlitune.results.status import Status, StudyStatus
from nlitune.results.watching import Watcher
from nlitune.storage import by_hand
from nlitune.storage.database import Database
from nlitune.storage.polling import skip_packed_values

logger = logging.getLogger(__name__)

Json = dict[str, Any]
View = Callable[..., Any]

NOTE = f"[All studies, and the report across them]({ROOT})"
FIGURE_ID = "nlitune-heatmap"  # it replaces any figure that a study has stored under this id
_SCRIPT = f"/static/mended-{optuna_dashboard.__version__}-{version('nlitune')}.js"
_BOOKKEEPING = {
    *("study_uuid", "trial_key", "worker", "cost", "pace", "checkpoint", "saved_on"),
    *(
        "steps",
        "best_step",
        "furthest",
        "progressed",
        "faults",
        "ended_after",
        "enqueued",
        "withdrawn",
        "versions",
    ),
}

# The Contour plot lists the parameters of all trials, and then looks each one up by its trial's
# position among the complete ones. This finds the two lists, and the calls given the wrong one.
_CONTOUR = re.compile(
    r"const (?P<all>\w+)=\w+\?\w+\.trials:\[\],(?P<complete>\w+)=(?P=all)\.filter\(.{0,300}?"
    r"(?P<calls>const \w+=\w+\((?P=all),\w+\),\w+=\w+\((?P=all),\w+\))"
)
# The Intermediate Values plot leaves out waiting trials, but ours may have trained for a while.
_DRAWN = re.compile(r'(?<=\.values\.length>0\|\|)"Running"===(?P<trial>\w+)\.state')


def optuna_pages(database: Database, storage: RDBStorage, watcher: Watcher) -> bottle.Bottle:
    app: Any = optuna_dashboard.wsgi(storage)
    # A renaming copies the trials, and so needs them whole.
    skip_packed_values(storage, when=lambda: bottle.request.method == "GET")

    owners: dict[int, str] = {}

    def read_status() -> Status:
        found = database.read(watcher.read)
        now = {each.study.id: each.study.uuid for each in found.studies}
        # Its caches go by id, and SQLite gives a deleted study's id to the next one.
        if any(owners.get(id_, uuid) != uuid for id_, uuid in now.items()):
            app._inmemory_cache.clear()
            param_importance_cache.clear()
        owners.update(now)
        return found

    def status() -> Status:
        try:
            return read_status()
        except NlituneError:  # the bar says why, and optuna-dashboard shows what it can
            return Status([], [])

    def asked_for() -> StudyStatus | None:
        return study_at(status(), bottle.request.path)

    def page(view: View) -> str:
        policy = view().get_header("Content-Security-Policy")
        bottle.response.set_header("Content-Security-Policy", policy)
        text = (files("optuna_dashboard") / "index.html").read_text("utf-8")
        text = text.replace("/static/bundle.js", _SCRIPT)
        try:
            return with_bar(text, **bar_values(read_status(), bottle.request.path))
        except NlituneError as error:
            return with_bar(text, away=str(error))

    def study_list(view: View) -> Json | str:
        if isinstance(answer := view(), dict):  # else it is a refusal
            ours = {each.study.id: each for each in status().studies}
            for summary in answer["study_summaries"]:
                if found := ours.get(summary["study_id"]):
                    summary["user_attrs"] = _study_attributes(summary["user_attrs"], found)
        return answer

    def study(view: View) -> Json | str:
        found = asked_for()
        if isinstance(answer := view(), dict) and found:
            _mend_study(answer, found)
        return answer

    def naming(view: View) -> Json | str:
        name = (bottle.request.json or {}).get("study_name")
        return (
            view() if isinstance(name, str) and name.strip() else _refused("A study needs a name.")
        )

    def tell(view: View) -> Json | str:
        trial_id = bottle.request.url_args["trial_id"]
        try:
            rows = (row for each in read_status().studies for row in each.cells)
            if not (row := next((r for r in rows if r.attempt and r.attempt.id == trial_id), None)):
                return view()
            if str((bottle.request.json or {}).get("state")).lower() != "fail":
                return _refused("Only its worker can give this trial a result.")
            database.write(by_hand.fail, row.study.uuid, trial_id)
        except NlituneError as error:
            return _refused(str(error))
        return {}

    menders = {
        "dashboard": page,
        "list_studies": study_list,
        "get_study_detail": study,
        "create_study": naming,
        "rename_study": naming,
        "tell_trial": tell,
    }

    def mending(view: View) -> View:
        if not (mend := menders.get(view.__name__)):
            return view
        return lambda **arguments: mend(functools.partial(view, **arguments))

    @app.get(_SCRIPT)
    def script() -> bottle.HTTPResponse:
        headers = {"Content-Type": "text/javascript", "Content-Encoding": "gzip"}
        return bottle.HTTPResponse(_mended_script(), 200, headers, Cache_Control="max-age=86400")

    app.install(mending)
    return app


def _refused(reason: str) -> Json:
    bottle.response.status = 400
    return {"reason": reason}


@functools.cache
def _mended_script() -> bytes:
    text = (files("optuna_dashboard") / "public" / "bundle.js").read_text("utf-8")
    if found := _CONTOUR.search(text):
        calls = found["calls"].replace(f"({found['all']},", f"({found['complete']},")
        text = text[: found.start("calls")] + calls + text[found.end("calls") :]
    else:
        logger.warning(
            "optuna-dashboard's Contour plot may be wrong where a trial is not complete."
        )
    text = _DRAWN.sub(
        r"\g<0>||'Waiting'===\g<trial>.state&&\g<trial>.intermediate_values.length", text
    )
    return gzip.compress(text.encode(), compresslevel=1)


def _mend_study(detail: Json, found: StudyStatus) -> None:
    detail["user_attrs"] = _study_attributes(detail["user_attrs"], found)
    detail["union_user_attrs"] = _without_bookkeeping(detail["union_user_attrs"])
    for key in ("trials", "best_trials"):
        detail[key] = [_mended_trial(trial, found) for trial in detail[key]]
    if f"]({ROOT})" not in (note := detail["note"]["body"]):
        detail["note"]["body"] = f"{note}\n\n{NOTE}".lstrip()
    figures = [each for each in detail["plotly_graph_objects"] if each["id"] != FIGURE_ID]
    if heatmap := study_heatmap(found):
        figures.insert(0, {"id": FIGURE_ID, "graph_object": json.dumps(_figure(heatmap, found))})
    detail["plotly_graph_objects"] = figures


def _mended_trial(trial: Json, found: StudyStatus) -> Json:
    """A trial in its cell's state, with the reason if it failed."""
    attributes = {a["key"]: a["value"] for a in trial["user_attrs"] if a["value"] != "null"}
    trial["user_attrs"] = _without_bookkeeping(trial["user_attrs"])
    if versions := attributes.get("versions"):  # a JSON object, as plain words
        trial["user_attrs"].append({"key": "versions", "value": re.sub(r'[{}":]', "", versions)})
    cell = next(
        (each for each in found.cells if str(each.cell.index) == attributes.get("cell")), None
    )
    is_last = cell is not None and cell.trial == trial["number"]
    if cell and is_last and trial["state"] == "Running" and cell.state == "waiting":
        trial["state"] = "Waiting"
    if trial["state"] == "Waiting":  # for which the page shows no other parameters
        trial["fixed_params"] = trial["fixed_params"] or trial["params"]
    if trial["state"] == "Fail" and not trial["note"]["body"]:
        cause = attributes.get("error") or attributes.get("stop_reason", "No reason was recorded.")
        sequel = f"Trial {cell.trial} tried these parameters again." if cell and not is_last else ""
        # An indented block, in which Markdown leaves the text as it is.
        trial["note"]["body"] = f"Why it failed:\n\n    {' '.join(cause.split())}\n\n{sequel}"
    return trial


def _without_bookkeeping(attributes: list[Json]) -> list[Json]:
    return [
        each
        for each in attributes
        if each["key"] not in _BOOKKEEPING and each.get("value") != "null"
    ]


def _study_attributes(stored: list[Json], found: StudyStatus) -> list[Json]:
    """The user's own, and a few readable ones in place of our packed records."""
    settings, own = found.study.spec, [a for a in stored if not a["key"].startswith("nlitune:")]
    readable = {
        "dataset": settings.base.dataset,
        "model": settings.base.model,
        "embedding": settings.embedding,
        "sampler": settings.sampler,
        "space": settings.space.name,
        "protocol": settings.protocol,
        "seed": settings.base.seed,
    }
    taken = {each["key"] for each in own}
    return own + [{"key": k, "value": str(v)} for k, v in readable.items() if k not in taken]


def _figure(heatmap: Heatmap, found: StudyStatus) -> style.Figure:
    framed = ", with the winner" if found.state == "done" else " so far, with the leader"
    title = f"Dev {found.metric.noun}{framed} framed"
    # The page gives a figure no theme, so these colours suit both.
    return heatmap.figure(
        {"colorscale": [[0, "#e8f0f7"], [1, "#5b9fd4"]], "textfont": {"color": style.INK}},
        height=450,
        title={"text": title},
        margin={"t": 60, "r": 10, "b": 10},
        font={"color": "#7c8798"},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
    )
