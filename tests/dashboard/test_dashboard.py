import io
import json
import re
import shutil
import signal
import socket
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import optuna
import optuna_dashboard
import pandas as pd
import pytest
from sqlalchemy import make_url

import nlitune
from nlitune.dashboard.access import guarded
from nlitune.dashboard.annotations import NOTE, study_figure
from nlitune.dashboard.server import open_dashboard
from nlitune.errors import NlituneError
from nlitune.results.status import read_status
from nlitune.storage.connecting import open_database
from tests.processes import Command, Postgres, postgres_server, wait_until
from tests.report.browser import drawn_figures, offline_page
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import optuna_storage, rename

MARKUP = "<b>a&b_%</b>"
SECOND = """
[datasets.other]
language = "en"
train = "train.csv"
dev = "test.csv"
test = "dev.csv"
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLITUNE_HOME", str(folder / "home"))
        patch.delenv("NLITUNE_STORAGE", raising=False)
        nlitune.optimize([STUDY, "other-toy-mini"], config=write_project(folder, SECOND))
    return folder


@pytest.fixture
def studies(trained, tmp_path):
    """Two finished studies of nine cells, in this test's own home."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)


@contextmanager
def serving(*storage, **options):
    with open_dashboard(*storage, port=0, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def ask(server, path, method="GET", body="{}"):
    with closing(HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def test_each_study_gets_a_note_and_its_heatmap(studies):
    with optuna_storage() as storage:
        optuna_dashboard.save_note(optuna.load_study(study_name=STUDY, storage=storage), "Mine.")
        number = storage.get_study_id_from_name(STUDY)
    for _ in range(2):
        with serving() as server:
            detail = json.loads(ask(server, f"/api/studies/{number}")[1])
        assert detail["note"]["body"] == f"Mine.\n\n{NOTE}"
    (saved,) = detail["plotly_graph_objects"]
    (heatmap,) = json.loads(saved["graph_object"])["data"]
    trials = nlitune.load_trials(STUDY)
    expected = trials.pivot(index="hidden_size", columns="learning_rate", values="dev_accuracy")
    assert (heatmap["x"], heatmap["y"]) == (["1e-3", "0.01", "0.1"], ["2", "4", "8"])
    assert heatmap["z"] == pytest.approx(100 * expected.to_numpy(), abs=1e-3)


def test_the_report_is_that_of_analyze_and_follows_the_database(studies):
    with serving() as server:
        status, table = ask(server, "/nlitune/report/spearman.csv")
        assert status == 200
        assert table == nlitune.analyze(out="out").report.with_name("spearman.csv").read_text()
        assert ask(server, "/nlitune/report/studies.db")[0] == 404

        assert ask(server, "/api/studies/1", "DELETE")[0] == 204
        assert "9 complete trials in 1 study" in ask(server, "/nlitune/report/report.html")[1]


def test_the_latest_setup_is_at_the_top(studies):
    nlitune.optimize(STUDY, max_epochs=1, trials=1)
    with serving() as server:
        assert re.findall(r"cap (\d+)</h3>", ask(server, "/nlitune/matrix")[1]) == ["1", "6"]


def test_a_read_only_dashboard_changes_nothing(studies):
    before = nlitune.load_trials()
    with serving(writable=False) as server:
        assert ask(server, "/api/studies")[0] == 200
        for method, path in (("DELETE", ""), ("POST", "/rename"), ("PUT", "/note")):
            status, answer = ask(server, f"/api/studies/1{path}", method)
            assert status == 403
            assert "--allow-writes" in json.loads(answer)["reason"]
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


def test_running_and_failed_cells_show_while_a_worker_trains(studies, tmp_path):
    Command("optimize", "--study", f"{STUDY}.faulty", TOY_FAULT="raise").wait()
    (brake := tmp_path / "brake").touch()
    worker = Command("optimize", "--study", f"{STUDY}.e5000", TOY_BRAKE=str(brake))
    try:
        with serving() as server:
            wait_until(
                lambda: re.search(r"9 running, [^<]+ left", ask(server, "/nlitune/matrix")[1])
            )
            matrix = ask(server, "/nlitune/matrix")[1]
            with closing(open_database()) as database:
                heatmap = study_figure(read_status(database).studies[-1])
            coverage = pd.read_csv(io.StringIO(ask(server, "/nlitune/report/coverage.csv")[1]))
    finally:
        worker.send(signal.SIGINT)
        worker.wait()
    assert "24 of 36 cells done, 9 running, 3 failed" in matrix
    assert "1 live worker" in matrix
    assert re.search(r"epoch [1-9]", matrix)
    assert heatmap["layout"]["title"]["text"].endswith("so far: 9 of 9 cells unfinished")
    assert all(0 < score <= 100 for row in heatmap["data"][0]["z"] for score in row)
    assert list(coverage[["complete", "running", "failed"]].sum()) == [24, 9, 3]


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
def test_both_pages_work_offline_and_link_to_each_other(studies, chromium):
    rename(STUDY, MARKUP)
    best = nlitune.load_trials(MARKUP).sort_values("dev_loss").iloc[0]
    with serving() as server, offline_page(chromium) as page:
        page.goto(f"{server.url}/nlitune")
        card = page.locator(".study", has_text=MARKUP)
        assert "9 of 9 done" in card.inner_text()
        assert f"dev {best.dev_accuracy:.1%} · test {best.test_accuracy:.1%}" in card.inner_text()
        assert drawn_figures(page.frame_locator("iframe")) >= 8

        nlitune.optimize(STUDY, sampler="random", trials=2)
        page.get_by_text("2 of 2 done").wait_for()
        assert page.get_by_role("button", name="update it").is_visible()

        card.click()
        page.get_by_text("Dev accuracy (%) of 9 complete trials").wait_for()
        assert page.locator(".hm image").count() == 1
        page.goto(f"{page.url}/note")
        page.get_by_role("link", name="All studies").click()
        page.get_by_role("link", name="Optuna dashboard").click()
        page.get_by_text("other-toy-mini").wait_for()
