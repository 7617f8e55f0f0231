import json
import re

import pandas as pd
import pytest

import nlitune
from nlitune.dashboard.access import guarded
from nlitune.dashboard.optuna_pages import optuna_pages
from nlitune.dashboard.pages import pages
from nlitune.dashboard.server import open_dashboard
from nlitune.results.watching import Watcher
from tests.dashboard.serving import ask, serving
from tests.workers.dashboard_actions import optuna_storage


def changing_routes():
    """Each route of ours and of optuna-dashboard's that is not for reading."""
    with optuna_storage() as storage:
        apps = pages(None, Watcher(), None), optuna_pages(None, storage, Watcher())
    routes = (route for app in apps for route in app.routes if route.method != "GET")
    return [(re.sub("<.*?>", "1", route.rule), route.method) for route in routes]


@pytest.mark.parametrize(("writable", "advice"), [(None, "token"), (False, "--allow-writes")])
def test_a_visitor_without_the_token_reads_and_changes_nothing(studies, writable, advice):
    before, routes = nlitune.load_trials(), changing_routes()
    assert {("/api/studies/1", "DELETE"), ("/nlitune/studies/1/enqueue", "POST")} < set(routes)
    with serving(writable=writable) as server:
        assert ask(server, "/api/studies")[0] == 200
        for path, method in routes:
            status, answer = ask(server, path, method, token="")
            assert (status, advice in json.loads(answer)["reason"]) == (403, True), path
        status, page = ask(server, "/nlitune/studies/1")
    assert (status, "<form" in page, advice in page) == (200, False, True)
    pd.testing.assert_frame_equal(nlitune.load_trials(), before)


COOKIE = {"HTTP_COOKIE": "nlitune-localhost-8080=right"}


@pytest.mark.parametrize(
    ("token", "request_", "passes"),
    [
        ("right", {}, False),
        ("right", {"QUERY_STRING": "token=right"}, True),
        ("right", {"QUERY_STRING": "token=r%C3%ADght"}, False),
        ("right", {"HTTP_AUTHORIZATION": "token right"}, True),
        ("right", COOKIE | {"HTTP_SEC_FETCH_SITE": "same-origin"}, True),
        ("right", COOKIE | {"HTTP_SEC_FETCH_SITE": "same-site"}, False),
        ("restarted", COOKIE, False),
        (None, {"QUERY_STRING": "token="}, False),
    ],
)
def test_which_changes_pass(token, request_, passes):
    environ = {"REQUEST_METHOD": "POST", "HTTP_HOST": "localhost:8080"} | request_
    answer = guarded(lambda *_: [b"through"], token)(environ, lambda *_: None)
    assert (answer == [b"through"]) == passes


def test_each_start_has_its_own_token_and_another_address_needs_allow_writes(monkeypatch):
    def token(**options):
        with open_dashboard(port=0, **options) as server:
            return server.token

    assert len({token(), token(), None}) == 3
    monkeypatch.setattr("nlitune.dashboard.server.is_local", lambda _: False)
    assert (token(), bool(token(writable=True))) == (None, True)
