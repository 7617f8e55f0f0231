"""What a user can do to a study in `nlitune dashboard`, through optuna-dashboard's own routes."""

import io
import json
from contextlib import closing, contextmanager
from wsgiref.util import setup_testing_defaults

import optuna_dashboard

from nlitune.storage.connecting import open_database


@contextmanager
def optuna_storage():
    with closing(open_database()) as database:
        yield database.optuna_storage()


def request(study, method="GET", action="", body=None):
    with optuna_storage() as storage:
        payload = json.dumps(body or {}).encode()
        environ = {
            "REQUEST_METHOD": method,
            "PATH_INFO": f"/api/studies/{storage.get_study_id_from_name(study)}{action}",
            "CONTENT_TYPE": "application/json",
            "CONTENT_LENGTH": str(len(payload)),
            "wsgi.input": io.BytesIO(payload),
        }
        setup_testing_defaults(environ)
        statuses = []
        answer = b"".join(optuna_dashboard.wsgi(storage)(environ, lambda s, *_: statuses.append(s)))
    assert statuses[0].startswith("2"), answer
    return json.loads(answer or "{}")


def rename(study, new_name):
    request(study, "POST", "/rename", {"study_name": new_name})


def delete(study):
    request(study, "DELETE")
