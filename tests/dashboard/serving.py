"""A dashboard in a thread of the test, and what its pages say."""

import html
import json
import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from nlitune.dashboard.server import open_dashboard

REPORT = "/nlitune/report/report.html"


@contextmanager
def serving(*storage, **options):
    with open_dashboard(*storage, port=0, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def ask(server, path, method="GET", body="{}", token=None):
    """A change carries the server's token, unless another is given."""
    headers = {"Content-Type": "application/json"}
    if method != "GET":
        headers["Authorization"] = f"token {server.token if token is None else token}"
    with closing(HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request(method, path, body, headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def api(server, path):
    status, answer = ask(server, f"/api/{path}")
    assert status == 200, answer
    return json.loads(answer)


def states_in(server, path):
    """Each study's state in the page as it is served."""
    found = re.findall(r'data-study="([^"]*)" data-state="(\w+)"', ask(server, path)[1])
    return {html.unescape(name): state for name, state in found}
