"""How a database is migrated: all or nothing, with a backup, and never under an older worker."""

import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest
import sqlalchemy as sql

import nlitune
from nlitune.storage.url import storage_url
from tests.formats.postgresql import load_rows

STUDY = "tiny-concat-mini.two.short.finished"
FILE = Path("home/studies.db")


@pytest.fixture(autouse=True)
def sample(tmp_path):
    with tarfile.open(Path(__file__).with_name("studies-2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def engine(request, sample, monkeypatch):
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        load_rows(FILE, url)
        monkeypatch.setenv("NLITUNE_STORAGE", url)
    return sql.create_engine(storage_url(None), poolclass=sql.NullPool)


def contents(engine):
    tables = sql.MetaData()
    tables.reflect(engine)
    with engine.connect() as connection:
        rows = {name: connection.execute(table.select()) for name, table in tables.tables.items()}
        return {name: sorted(map(repr, found)) for name, found in rows.items()}


def assert_whole():
    found, recorded = nlitune.load_trials(STUDY), pd.read_csv("finished.csv")
    assert list(found["dev_loss"]) == pytest.approx(list(recorded["dev_loss"]))
    assert found["dev_f1"].between(0, 1).all()


def test_a_migration_that_is_killed_changes_nothing(engine):
    before = contents(engine)
    program = """
import os, nlitune
from nlitune.storage import upgrading
upgrade, done = upgrading._upgrade_study, []
def upgrade_two(connection, study_id):
    done.append(upgrade(connection, study_id))
    if len(done) == 2:
        os.kill(os.getpid(), 9)
upgrading._upgrade_study = upgrade_two
nlitune.load_trials()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert contents(engine) == before
    assert_whole()
    assert contents(engine) != before


def test_a_live_worker_of_an_older_release_is_named_and_not_waited_for(engine):
    worker = "INSERT INTO nlitune_workers (id, host, pid, device, home, studies, expires) VALUES "
    with engine.begin() as connection:
        connection.exec_driver_sql(
            f"{worker} ('w', 'far', 7, 'cpu', 'h', '[]', {time.time() + 999})"
        )
    before = contents(engine)
    with pytest.raises(nlitune.NlituneError, match=r"older nlitune.*far, process 7"):
        nlitune.load_trials()
    assert contents(engine) == before
    assert not list(Path("home").glob("*backup*"))


def test_sqlite_gets_one_backup_of_what_it_held():
    with closing(sqlite3.connect(FILE)) as database:
        before = list(database.iterdump())
    assert_whole()
    assert_whole()
    (backup,) = Path("home").glob("studies.db.backup*")
    with closing(sqlite3.connect(backup)) as database:
        assert list(database.iterdump()) == before


def test_a_database_that_cannot_be_written_opens_for_reading(engine, monkeypatch, nlitune_cli):
    before = contents(engine)
    if engine.dialect.name == "sqlite":  # root may write anywhere
        monkeypatch.setattr(
            os, "access", lambda path, mode: "home" not in str(path) or mode != os.W_OK
        )
    else:
        monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    assert_whole()
    assert nlitune.export(STUDY, out="model").provenance["study"] == STUDY
    status, _, err = nlitune_cli("delete", "--study", STUDY, "--yes")
    assert (status, "read-only" in err) == (1, True)
    assert contents(engine) == before
    assert nlitune.export(STUDY, out="model").provenance["study"] == STUDY


def test_merging_migrates_the_copy_and_leaves_the_source(engine, nlitune_cli, monkeypatch):
    before, source = contents(engine), os.environ.get("NLITUNE_STORAGE", "home")
    monkeypatch.delenv("NLITUNE_STORAGE", raising=False)
    monkeypatch.setenv("NLITUNE_HOME", "mine")
    assert nlitune_cli("merge", source, "--home", "home").status == 0
    assert_whole()
    assert nlitune.export(STUDY, out="model").provenance["study"] == STUDY
    assert contents(engine) == before


def test_an_old_study_that_is_copied_into_a_current_database_is_migrated(monkeypatch):
    monkeypatch.setenv("NLITUNE_STORAGE", "sqlite:///new.db")
    nlitune.optimize("tiny-concat-mini.two.short.e1", engine="reference")
    optuna.copy_study(
        from_study_name=STUDY, from_storage=f"sqlite:///{FILE}", to_storage="sqlite:///new.db"
    )
    assert_whole()


def test_a_damaged_study_is_named_and_leaves_no_backups():
    with closing(sqlite3.connect(FILE)) as database, database:
        database.execute(
            "UPDATE study_user_attributes SET value_json = '{\"format\": 2}' "
            "WHERE key = 'nlitune:study' AND study_id = 1"
        )
    with pytest.raises(nlitune.NlituneError, match=r'"tiny-concat-mini.*" is damaged'):
        nlitune.load_trials()
    assert not list(Path("home").glob("*backup*"))
