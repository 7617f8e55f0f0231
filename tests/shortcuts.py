"""Spares the tests, and the processes that they fork, work that checks nothing."""

import functools
import gc
import sqlite3

import alembic.util
import sqlalchemy as sql

_load = alembic.util.load_python_file
_load_once = functools.cache(_load)


def _load_revisions_once(folder, name):
    """Each Optuna storage runs the module of every migration again, only to learn its number."""
    return (_load if name == "env.py" else _load_once)(folder, name)


alembic.util.load_python_file = _load_revisions_once


@sql.event.listens_for(sql.Engine, "connect")
def _skip_flushing(driver, _):
    """The tests never cut the power, and a rollback journal waits for the disk at each commit."""
    if isinstance(driver, sqlite3.Connection):
        driver.execute("PRAGMA synchronous = OFF")


# The libraries hold about a million objects for good, and each full collection visits them all.
gc.set_threshold(20_000)
gc.freeze()
