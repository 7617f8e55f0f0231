"""The set-ups of university clusters: a connection pooler, an old SQLite, a read-only folder."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import optuna
import psycopg
import pytest

import nlitune
from nlitune import NlituneError
from nlitune.storage.connecting import open_database
from tests.processes import PGBOUNCER, Command, pgbouncer
from tests.toy import STUDY

# This Python's sqlite3 module names functions that an old library lacks, and never calls them.
ON_OLD_SQLITE = f"""
import os, sys
usual = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)
import sqlite3
sys.setdlopenflags(usual)
assert sqlite3.sqlite_version_info < (3, 32), sqlite3.sqlite_version

import nlitune
assert nlitune.optimize("{STUDY}", max_epochs=2).complete
assert nlitune.optimize("{STUDY}", max_epochs=4).complete
assert nlitune.optimize("{STUDY}", sampler="tpe", trials=12).complete
assert len(nlitune.load_trials()) == 30
"""


@pytest.mark.postgres
def test_workers_and_optuna_go_through_pgbouncer(postgres, require, project, monkeypatch):
    require(PGBOUNCER, "PgBouncer")
    with pgbouncer(postgres.new_database()) as url:
        monkeypatch.setenv("NLITUNE_STORAGE", url)
        for worker in [Command("optimize", "--study", STUDY) for _ in range(2)]:
            worker.succeeds()
            assert "Waiting for the database" not in worker.output
        assert sorted(nlitune.load_trials()["cell"]) == list(range(9))
        for _ in range(2):  # as the dashboard, twice started
            with closing(open_database()) as database:
                storage = database.optuna_storage(pooled=True)
                assert all(optuna.get_all_study_names(storage) == [STUDY] for _ in range(12))
                storage.engine.dispose()


@pytest.mark.postgres
def test_a_connection_that_was_cut_while_idle_is_replaced(postgres):
    def session(connection):
        return connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()

    with closing(open_database(postgres.new_database(), create=True)) as database:
        first = database.read(session)
        with psycopg.connect(postgres.url) as administrator:
            administrator.execute("SELECT pg_terminate_backend(%s, 60000)", [first])
        assert database.write(session) != first


def test_an_old_sqlite_runs_studies(project):
    if "OLD_SQLITE" not in os.environ:
        pytest.skip("$OLD_SQLITE names no old libsqlite3.so; .ci/run shows how to get one")
    environment = os.environ | {
        "LD_PRELOAD": os.environ["OLD_SQLITE"],
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", ON_OLD_SQLITE], env=environment, check=True)


def test_a_fault_that_waiting_cannot_mend_is_not_waited_for(storage, caplog):
    faults = {
        "sqlite": ("SELECT abs(-9223372036854775808)", "integer overflow"),
        "postgresql": ("SELECT repeat('x', 2000000000)", "too large"),
    }
    with closing(open_database(create=True)) as database:
        database.patience = 0
        statement, cause = faults[database.url.get_backend_name()]
        with pytest.raises(NlituneError, match=cause):
            database.read(lambda connection: connection.exec_driver_sql(statement))
    assert "Waiting" not in caplog.text


def test_a_read_only_home_can_be_read_and_is_named_when_it_is_written_to(project, require):
    nlitune.optimize(STUDY, max_epochs=1, trials=1)
    as_user = []
    if os.geteuid() == 0:  # who may write anywhere
        as_user = [require(shutil.which("setpriv"), "setpriv"), "--bounding-set=-dac_override"]
    home = Path("home").absolute()
    home.chmod(0o555)
    reading, writing = (
        subprocess.run(
            [*as_user, sys.executable, "-m", "nlitune", *command], capture_output=True, text=True
        )
        for command in (["status"], ["optimize", "--study", STUDY])
    )
    home.chmod(0o755)
    assert (reading.returncode, writing.returncode) == (0, 1)
    assert f"{STUDY}.e1" in reading.stdout
    assert f"{home} is read-only" in writing.stderr
