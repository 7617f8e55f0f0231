import html
import json
import re
import signal
import socket
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import make_url

import nlitune
from nlitune.dashboard.access import guarded
from nlitune.dashboard.figures import study_heatmap
from nlitune.dashboard.server import open_dashboard
from nlitune.errors import NlituneError
from nlitune.results.loading import load_results
from nlitune.results.watching import read_status
from nlitune.storage import optuna_tables
from nlitune.storage.connecting import open_database
from tests.dashboard.serving import REPORT, api, ask, serving, states_in
from tests.processes import Command, Postgres, postgres_server, wait_until
from tests.report.browser import offline_page
from tests.toy import STUDY
from tests.workers.dashboard_actions import rename

MARKUP = "<b>a&b_%</b>"


def test_the_report_is_that_of_analyze_and_follows_the_database(studies):
    with serving() as server:
        status, table = ask(server, "/nlitune/report/spearman.csv")
        assert status == 200
        assert table == nlitune.analyze(out="out").report.with_name("spearman.csv").read_text()
        assert ask(server, "/nlitune/report/studies.db")[0] == 404

        assert ask(server, "/api/studies/1", "DELETE")[0] == 204
        assert "9 complete trials" in ask(server, "/nlitune/report/report.html")[1]
        assert "tiny" not in ask(server, "/nlitune/report/coverage.csv")[1]


def test_the_latest_setup_is_at_the_top(studies):
    nlitune.optimize(STUDY, max_epochs=1, trials=1)
    with serving() as server:
        assert re.findall(r"cap (\d+)</h2>", ask(server, "/nlitune/matrix")[1]) == ["1", "6"]


def test_a_read_only_dashboard_changes_nothing(studies):
    before = nlitune.load_trials()
    with serving(writable=False) as server:
        assert ask(server, "/api/studies")[0] == 200
        for method, path in (("DELETE", ""), ("POST", "/rename"), ("PUT", "/note")):
            status, answer = ask(server, f"/api/studies/1{path}", method)
            assert status == 403
            assert "--allow-writes" in json.loads(answer)["reason"]
        assert ask(server, "/nlitune/studies/1/enqueue", "POST")[0] == 403
    pd.testing.assert_frame_equal(nlitune.load_trials(), before)


def test_an_answer_arrives_whole_though_the_request_was_not_read(studies):
    note = "x" * 20_000_000  # more than the sockets buffer, so some is unread when the answer ends
    with serving(writable=False) as server:
        status, answer = ask(server, "/api/studies/1/note", "PUT", note)
        assert (status, list(json.loads(answer))) == (403, ["reason"])
        report = ask(server, "/nlitune/report/report.html", body=note[:20_000])[1]
        assert report.rstrip().endswith("</html>")


@pytest.mark.parametrize(
    ("host", "writable", "headers", "passes"),
    [
        ("127.0.0.1", None, {"HTTP_HOST": "localhost:8080"}, True),
        ("::1", None, {"HTTP_HOST": "[::1]:8080", "HTTP_SEC_FETCH_SITE": "same-origin"}, True),
        ("0.0.0.0", None, {"HTTP_HOST": "localhost:8080"}, False),
        ("", None, {"HTTP_HOST": "localhost:8080"}, False),
        ("lab.example", None, {"HTTP_HOST": "lab.example"}, False),
        ("0.0.0.0", True, {"HTTP_HOST": "lab.example"}, True),
        ("127.0.0.1", None, {"HTTP_HOST": "proxy.example"}, False),
        ("127.0.0.1", True, {"HTTP_HOST": "localhost", "HTTP_SEC_FETCH_SITE": "cross-site"}, False),
    ],
)
def test_who_may_change_studies(host, writable, headers, passes):
    app = guarded(lambda *_: [b"through"], host=host, writable=writable)
    answers = [app({"REQUEST_METHOD": verb} | headers, lambda *_: None) for verb in ("GET", "POST")]
    assert [answer == [b"through"] for answer in answers] == [True, passes]


def test_an_empty_database_can_be_watched():
    with serving() as server:
        assert server.server_address[0] == "127.0.0.1"
        assert "There are no studies" in ask(server, "/nlitune")[1]
        assert ask(server, "/nlitune/report/report.html")[0] == 404


def test_a_port_in_use_and_a_mistyped_database_are_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(NlituneError, match="Choose another --port"), open_dashboard(port=port):
            pass
    with pytest.raises(NlituneError, match="no studies"), serving("sqlite:///mistyped.db"):
        pass
    assert not Path("mistyped.db").exists()


def test_the_command_says_where_it_listens_and_stops_on_ctrl_c(studies):
    command = Command("dashboard", "--port", 0)
    try:
        address = wait_until(lambda: re.search(r"http://\S+/nlitune\b", command.output))[0]
        with build_opener(ProxyHandler({})).open(address) as page:
            assert "18 of 18 cells done" in page.read().decode()
    finally:
        command.send(signal.SIGINT)
    command.succeeds()


def test_a_failed_study_shows_its_error_as_text_and_the_command_that_goes_on(studies, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "raise")
    nlitune.optimize(STUDY, tag="faulty", max_epochs=1)
    rename(f"{STUDY}.e1.faulty", MARKUP)
    with serving() as server:
        number = api(server, "studies")["study_summaries"][-1]["study_id"]
        for path in (
            "/nlitune",
            f"/nlitune/studies/{number}",
            f"/dashboard/studies/{number}",
            REPORT,
        ):
            page = ask(server, path)[1]
            assert states_in(server, path)[MARKUP] == "failed"
            assert MARKUP not in page
            assert "the toy broke" in page
            assert f"nlitune optimize --study '{MARKUP}' --retry-failed" in html.unescape(page)
        trials = api(server, f"studies/{number}")["trials"]
    notes = [trial["note"]["body"] for trial in trials if trial["state"] == "Fail"]
    assert len(notes) == 9
    assert all("the toy broke" in note for note in notes)
    assert sum("again" in note for note in notes) == 6


def winners_curve(page):
    """Read back off the page's own axis."""
    ticks = np.array(re.findall(r'class="y" style="top: ([\d.-]+)%">([\d.]+)<', page), float)
    assert list(ticks[:, 0]) == sorted(ticks[:, 0], reverse=True)  # higher values are higher up
    points = re.search(r'class="won" points="([^"]*)"', page)[1].split()[1:]
    return np.polyval(np.polyfit(*ticks.T, 1), [float(point.split(",")[1]) for point in points])


def test_the_figures_of_a_search_for_f1_show_it_rise_and_mark_the_highest(project):
    trials = nlitune.optimize(STUDY, metric="f1").trials
    with serving() as server:
        page = ask(server, "/nlitune/studies/1")[1]
    scores = trials.pivot(index="hidden_size", columns="learning_rate", values="dev_f1")
    cells = re.findall(r'<td style="--heat[^"]*" class="([^"]*)"[^>]*>([\d.]+%)<', page)
    assert [text for _, text in cells] == [f"{x:.1%}" for x in scores.to_numpy()[::-1].flat]
    assert [text for kinds, text in cells if "won" in kinds] == [f"{trials.dev_f1.max():.1%}"]
    drawn = winners_curve(page)
    assert drawn[0] < drawn.max() == pytest.approx(trials.dev_f1.max(), abs=0.003)


def test_the_figures_show_each_cells_dev_loss_and_mark_the_winner(studies):
    trials = nlitune.load_trials(STUDY)
    with serving() as server:
        page = ask(server, "/nlitune/studies/1")[1]
        assert ask(server, "/nlitune/studies/99")[0] == 404
    losses = trials.pivot(index="hidden_size", columns="learning_rate", values="dev_loss")
    cells = re.findall(r'<td style="--heat[^"]*" class="([^"]*)"[^>]*>([\d.]+)<', page)
    assert [text for _, text in cells] == [f"{x:.4f}" for x in losses.to_numpy()[::-1].flat]
    assert [text for kinds, text in cells if "won" in kinds] == [f"{trials.dev_loss.min():.4f}"]

    curves = load_results(STUDY).curves
    winner = curves[curves.trial == trials.trial[trials.dev_loss.idxmin()]]
    assert winners_curve(page) == pytest.approx(winner.dev_loss, abs=0.003)
    assert page.count("<polyline") == 9


def test_a_search_over_ranges_and_choices_gets_the_best_loss_of_each_band(project):
    space = {"learning_rate": {"low": 1e-5, "high": 1.0, "log": True}, "hidden_size": 4}
    space |= {"train_embeddings": [False, True]}
    trials = nlitune.optimize(STUDY, space=space, sampler="random", trials=12, max_epochs=1).trials
    with closing(open_database()) as database:
        heatmap = study_heatmap(read_status(database).studies[0])
    assert heatmap.across.labels == ["≥1e-5", "≥1e-4", "≥1e-3", "≥0.01", "≥0.1"]
    decades = np.log10(trials.learning_rate) // 1 + 5
    expected = trials.groupby([trials.train_embeddings.astype(int), decades]).dev_loss.min()
    shown = {place: square.text for place, square in heatmap.squares.items()}
    assert shown == expected.map("{:.4f}".format).to_dict()


def test_a_long_curve_is_drawn_from_few_points_and_keeps_its_best(studies):
    with closing(open_database()) as database:
        steps = range(7, 100_001)
        database.write(optuna_tables.report, [(1, step, 1 / step) for step in steps])
        best = {"epochs": 100_000, "best_epoch": 99_999, "dev_loss": 1e-5}
        best |= {"steps": 100_000, "best_step": 99_999}
        database.write(optuna_tables.set_attributes, {1: best})
    with serving() as server:
        page = ask(server, "/nlitune/studies/1")[1]
    points = re.search(r'class="won" points="([^"]*)"', page)[1].split()
    assert 300 < len(points) < 500
    assert points[-1].startswith("100.0,")


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"learning_rate": "fast", "hidden_size": "4"}, "must be a number"),
        ({"learning_rate": "inf", "hidden_size": "4"}, "must be a number"),
        ({"learning_rate": "-1", "hidden_size": "4"}, "learning_rate cannot be"),
        ({"learning_rate": "0.1", "hidden_size": "4.5"}, "whole number"),
        ({"learning_rate": "0.1"}, "hidden_size"),
        ([], "JSON object"),
    ],
)
def test_a_point_that_cannot_run_is_not_enqueued(studies, typed, complaint):
    with serving() as server:
        status, answer = ask(server, "/nlitune/studies/1/enqueue", "POST", json.dumps(typed))
        assert (status, states_in(server, "/nlitune")[STUDY]) == (400, "done")
    assert complaint in json.loads(answer)["reason"]


@pytest.mark.postgres
def test_the_password_is_not_shown_even_while_the_database_is_away(project, require, caplog):
    require(Postgres.is_installed(), "PostgreSQL")
    paths = ("/nlitune", "/nlitune/matrix", "/api/meta", "/api/studies")
    with postgres_server() as postgres:
        url = postgres.new_database()
        nlitune.optimize(STUDY, sampler="random", trials=1, storage=url)
        with serving(url) as server:
            answers = [ask(server, path) for path in paths]
            postgres.control("stop")
            answers += [ask(server, path) for path in paths[1:]]
            postgres.control("start")
            answers.append(ask(server, paths[0]))
    assert [status for status, _ in answers] == [200, 200, 200, 200, 503, 200, 500, 200]
    assert make_url(url).database in answers[0][1]
    assert make_url(url).password not in str(answers) + caplog.text


@pytest.mark.browser
def test_the_live_page_works_by_keyboard_and_on_a_phone(studies, chromium):
    rename(STUDY, MARKUP)
    best = nlitune.load_trials(MARKUP).sort_values("dev_loss").iloc[0]
    with serving() as server, offline_page(chromium) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{server.url}/nlitune?closed=3")
        card = page.locator(".study", has_text=MARKUP)
        assert "9 of 9 done" in card.inner_text()
        assert f"dev {best.dev_accuracy:.1%} · test {best.test_accuracy:.1%}" in card.inner_text()
        assert f"hidden_size={best.hidden_size}" in card.inner_text()

        card.locator("summary").focus()
        page.keyboard.press("Enter")
        card.locator(".heatmap .won").wait_for()
        assert page.url.endswith("?open=3")
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.keyboard.press("Tab")
        nlitune.optimize("other-toy-mini", sampler="random", trials=2)  # it goes above the others
        page.get_by_text("2 of 2 done").wait_for()
        page.keyboard.press("Enter")
        page.wait_for_url("**/nlitune/studies/3")
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.get_by_label("learning_rate").fill("0.5")
        page.keyboard.press("Enter")
        page.get_by_text("9 of 10 done").wait_for()
        assert nlitune.optimize(MARKUP).trials.learning_rate.tolist()[9:] == [0.5]
        page.get_by_text("10 of 10 done").wait_for()
