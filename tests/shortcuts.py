"""Spares the tests, and the processes that they fork, work that checks nothing."""

import functools
import gc

import alembic.util

_load = alembic.util.load_python_file
_load_once = functools.cache(_load)


def _load_revisions_once(folder, name):
    """Each Optuna storage runs the module of every migration again, only to learn its number."""
    return (_load if name == "env.py" else _load_once)(folder, name)


alembic.util.load_python_file = _load_revisions_once

# The libraries hold about a million objects for good, and each full collection visits them all.
gc.set_threshold(20_000)
gc.freeze()
