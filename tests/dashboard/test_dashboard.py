import html
import json
import re
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from sqlalchemy import make_url

import nlitune
from nlitune.dashboard.figures import study_heatmap
from nlitune.dashboard.server import open_dashboard
from nlitune.errors import NlituneError
from nlitune.results.loading import load_results
from nlitune.results.watching import read_status
from nlitune.storage import optuna_tables
from nlitune.storage.connecting import open_database
from tests import encoders
from tests.dashboard.serving import REPORT, api, ask, serving, states_in
from tests.processes import Command, Postgres, postgres_server, wait_until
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


def test_an_answer_arrives_whole_though_the_request_was_not_read(studies):
    note = "x" * 20_000_000  # more than the sockets buffer, so some is unread when the answer ends
    with serving(writable=False) as server:
        status, answer = ask(server, "/api/studies/1/note", "PUT", note)
        assert (status, list(json.loads(answer))) == (403, ["reason"])
        report = ask(server, "/nlitune/report/report.html", body=note[:20_000])[1]
        assert report.rstrip().endswith("</html>")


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
        address = wait_until(
            lambda: re.search(r"http://\S+/nlitune\?token=\w{48}", command.output)
        )[0]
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


def winners_curve(page, unit=""):
    """Read back off the page's own axis."""
    ticks = np.array(
        re.findall(r'class="y" style="top: ([\d.-]+)%">([\d.]+)' + unit + "<", page), float
    )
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
    drawn = winners_curve(page, "%") / 100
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


@pytest.mark.postgres
def test_the_command_that_goes_on_can_be_pasted_though_it_has_no_password(project, postgres):
    url = postgres.new_database()
    nlitune.optimize(STUDY, trials=1, max_epochs=1, storage=url).study.enqueue_trial({})
    with serving(url) as server:
        page = html.unescape(ask(server, "/nlitune/studies/1")[1])
    assert "Set $NLITUNE_STORAGE" in page
    command = re.search("To go on: <code>nlitune (.*)</code>", page)[1]

    def pasted(**environment):
        shell = ["/bin/sh", "-c", f"echo {command}"]
        return subprocess.run(shell, env=environment, capture_output=True, text=True, check=False)

    assert pasted(NLITUNE_STORAGE=url).stdout.split()[-2:] == ["--storage", url]
    assert (pasted().stdout, "NLITUNE_STORAGE" in pasted().stderr) == ("", True)


def test_a_pruned_cell_is_called_so_and_the_winner_is_that_of_compare(project):
    trials = nlitune.optimize(STUDY, sampler="tpe", trials=12).trials
    with serving() as server:
        page = ask(server, "/nlitune/studies/1")[1]
    assert len(re.findall(r"</a></td>\s*<td>pruned<", page)) == (trials.state == "PRUNED").sum() > 0
    (entry,) = nlitune.compare().entries.itertuples()
    assert f"loss <b>{entry.dev_loss:.4f}</b>" in page
    assert f"test <b>{entry.test_accuracy:.1%}</b> <small>(one seed)" in page


def test_a_confirmed_winner_has_the_test_score_that_compare_gives(project):
    space = {"learning_rate": [1e-3, 1e-2], "hidden_size": 2}
    name = nlitune.optimize(STUDY, space=space, max_epochs=1).study.study_name
    with serving() as server:
        assert "(one seed)" in ask(server, "/nlitune/studies/1")[1]
        nlitune.confirm(name, seeds=3, baseline=False)
        (entry,) = nlitune.compare(name).entries.itertuples()
        score = f"{100 * entry.test_accuracy:.1f} ± {100 * entry.test_accuracy_sd:.1f}%"
        for path in ("/nlitune", "/nlitune/studies/1"):
            assert f"test <b>{score}</b> <small>(3 new seeds)" in ask(server, path)[1]


def test_a_search_over_encoders_has_a_row_and_a_colour_for_each(tmp_path):
    encoders.write_project(tmp_path, pairs=12)
    encoders.write_encoder(tmp_path / "other", seed=1)
    with Path("nlitune.toml").open("a") as file:
        file.write('[embeddings.other]\nencoder = "other"\n')
    space = {"batch_size": [4, 8], "learning_rate": {"low": 1e-5, "high": 1e-3, "log": True}}
    space |= {"encoder": ["small", "other"], "train_epochs": 1}
    options = {"sampler": "random", "trials": 2}
    nlitune.optimize("signs-transformer-small", space=space, **options)
    with serving() as server:
        page = ask(server, "/nlitune/studies/1")[1]
        assert "cap" not in re.search("<h2>(.*)</h2>", ask(server, "/nlitune")[1])[1]
    assert re.findall('scope="row">(.*?)<', page) == ["small", "other"]
    assert re.findall(r"</i>(\w+)</span>", page) == ["other", "small"]
    assert re.findall('scope="col">(.*?)<', page)[:3] == ["≥1e-5", "≥3e-5", "≥6e-5"]
    assert re.search(r'colspan="\d+">(\w+)<', page)[1] == "learning_rate"
