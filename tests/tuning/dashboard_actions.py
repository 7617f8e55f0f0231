"""What a user can do to a study in the stock optuna-dashboard, through its own routes."""

import io
import json
from contextlib import closing, contextmanager
from wsgiref.util import setup_testing_defaults

import optuna_dashboard

from nlitune.tuning.storage.connecting import open_database


class RefusedError(Exception):
    pass


@contextmanager
def optuna_storage():
    with closing(open_database()) as database:
        storage = database.optuna_storage()
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()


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
    if not statuses[0].startswith("2"):
        raise RefusedError(answer)
    return json.loads(answer or "{}")


def rename(study, new_name):
    """On PostgreSQL a worker's write can foil this; then do as docs/limits.md advises."""
    for _ in range(5):
        try:
            return request(study, "POST", "/rename", {"study_name": new_name})
        except RefusedError:
            delete(new_name)
    raise RefusedError(study)


def delete(study):
    request(study, "DELETE")
