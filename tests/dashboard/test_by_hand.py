"""Enqueuing, withdrawing and failing cells, and naming studies."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import optuna
import pytest

import nlitune
from nlitune.dashboard.figures import study_heatmap
from nlitune.results.watching import read_status
from nlitune.storage.connecting import open_database
from tests.dashboard.serving import api, ask, serving, states_in
from tests.dashboard.test_states import hold, join
from tests.toy import STUDY, write_project

POINT = {"learning_rate": 0.5, "hidden_size": 3}
SMALL = {"learning_rate": 0.1, "hidden_size": 4}


def enqueue(server, point, study=1):
    status, answer = ask(server, f"/nlitune/studies/{study}/enqueue", "POST", json.dumps(point))
    return status, json.loads(answer)["reason"]


def last_study():
    with closing(open_database()) as database:
        return read_status(database).studies[-1]


@pytest.mark.parametrize(
    ("study", "axes", "typed", "complaint"),
    [
        ("tiny-concat-mini", {"dropout": [0.1, 0.2]}, {"dropout": 20}, "dropout"),
        (STUDY, {"dropout": [0.1, 0.2]}, {"dropout": 20}, "between 0 and 1"),
        (
            STUDY,
            {"warmup_ratio": [0.1, 0.2], "schedule": "linear"},
            {"warmup_ratio": 1.0},
            "warmup_ratio",
        ),
    ],
)
def test_a_value_that_training_would_refuse_is_refused_at_once(
    project, study, axes, typed, complaint
):
    nlitune.optimize(study, space=SMALL | axes, max_epochs=1, engine="reference")
    with serving() as server:
        status, reason = enqueue(server, typed)
        assert (status, complaint in reason, last_study().state) == (400, True, "done"), reason
        assert enqueue(server, dict.fromkeys(typed, 0.3))[0] == 200


def test_a_point_from_python_that_the_model_refuses_leaves_a_grid_done(project, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "refuse")
    nlitune.optimize(STUDY, space=SMALL, max_epochs=1).study.enqueue_trial(POINT)
    assert nlitune.optimize(last_study().study.name).complete
    assert last_study().tally == "1 of 1 done"
    with serving() as server:
        assert re.search("refused.*the toy takes no 3", ask(server, "/nlitune/studies/1")[1], re.S)


def test_a_point_is_enqueued_once(project, storage):
    nlitune.optimize(STUDY, space=SMALL, max_epochs=1)
    with serving() as server, ThreadPoolExecutor() as pool:
        answers = pool.map(enqueue, [server] * 3, [POINT] * 3)
        assert sorted(status for status, _ in answers) == [200, 400, 400]
        assert "trial 0 has this point" in enqueue(server, SMALL)[1]
    assert last_study().tally == "1 of 2 done"


@pytest.mark.parametrize("sampler", ["grid", "random"])
def test_a_point_that_failed_is_withdrawn_and_the_study_is_as_before(
    tmp_path, monkeypatch, sampler
):
    write_project(tmp_path, "[spaces.ends]\nlearning_rate = 0.1\nhidden_size = [2, 80]")
    run = nlitune.optimize(STUDY, space="ends", sampler=sampler, trials=2, max_epochs=1)
    monkeypatch.setenv("TOY_FAULT", "raise")
    run.study.enqueue_trial(SMALL)
    nlitune.optimize(name := run.study.study_name)
    with serving() as server:
        assert "1 failed" in ask(server, "/nlitune")[1]
        assert ask(server, "/nlitune/studies/1/withdraw/0", "POST")[0] == 400
        assert ask(server, "/nlitune/studies/1/withdraw/2", "POST")[0] == 200
        assert states_in(server, "/nlitune") == {name: "done"}
        assert "1 failed" not in ask(server, "/nlitune")[1]
        monkeypatch.delenv("TOY_FAULT")
        assert enqueue(server, SMALL)[0] == 200
    again = nlitune.optimize(name)
    assert (again.complete, again.trials.hidden_size.iloc[-1]) == (True, 4)


@pytest.mark.parametrize("sizes", ["[8, 16]", "{ low = 8, high = 16 }"])
def test_a_point_outside_the_space_has_its_own_place_in_the_heatmap(tmp_path, sizes):
    write_project(tmp_path, f"[spaces.wide]\nhidden_size = {sizes}")
    run = nlitune.optimize(STUDY, space="wide", sampler="random", trials=2, max_epochs=1)
    for size in (3, 64):
        run.study.enqueue_trial({"hidden_size": size})
    nlitune.optimize(run.study.study_name)
    heatmap = study_heatmap(last_study())
    hints = {heatmap.across.labels[x]: square.hint for (_, x), square in heatmap.squares.items()}
    assert (hints["≥3"], hints["≥64"]) == ("hidden_size=3", "hidden_size=64")


@pytest.mark.parametrize("name", ["", "  ", None])
def test_a_study_needs_a_name(studies, name):
    body = json.dumps({"study_name": name, "directions": ["minimize"]})
    with serving() as server:
        for path in ("/api/studies/1/rename", "/api/studies"):
            assert ask(server, path, "POST", body) == (400, '{"reason": "A study needs a name."}')
        names = [each["study_name"] for each in api(server, "studies")["study_summaries"]]
    assert sorted(names) == ["other-toy-mini", STUDY]


def test_fail_trial_ends_the_cell_until_it_is_retried(studies):
    with closing(open_database()) as database, serving() as server:
        hold(database, join(database))
        answers = [ask(server, "/api/trials/1/tell", "POST", '{"state": "Fail"}') for _ in range(2)]
        found = read_status(database).studies[0]
    assert [code for code, _ in answers] == [200, 400]
    assert (found.state, found.tally) == ("failed", "8 of 9 done, 1 failed")
    assert "by hand" in found.reason
    assert nlitune.optimize(STUDY, retry_failed=True).complete


def test_a_trial_that_is_not_ours_is_told_as_in_optuna(studies):
    study = optuna.create_study(storage="sqlite:///home/studies.db")
    trial, told = study.ask(), '{"state": "Complete", "values": [2]}'
    with serving() as server:
        assert ask(server, f"/api/trials/{trial._trial_id}/tell", "POST", told)[0] == 204
        assert ask(server, "/api/trials/1/tell", "POST", told)[0] == 400
    assert study.best_value == 2
