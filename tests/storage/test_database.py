import json
import socket
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sql

import nlitune
from nlitune import NlituneError
from nlitune.migrations.tables import VERSION
from nlitune.storage import schema
from nlitune.storage.connecting import open_database
from nlitune.storage.database import now
from nlitune.storage.url import label, storage_url
from tests.toy import STUDY


def test_a_newer_schema_is_refused(storage):
    newer = VERSION + 1
    with closing(open_database(create=True)) as database:
        database.write(lambda link: link.execute(schema.schema.update().values(version=newer)))
    for create in (False, True):
        with pytest.raises(NlituneError, match=rf"schema version {newer}.*Upgrade"):
            open_database(create=create)


def test_a_newer_study_is_refused(project):
    nlitune.optimize(STUDY, max_epochs=1, trials=1)
    with closing(sqlite3.connect("home/studies.db")) as connection, connection:
        connection.execute(
            "UPDATE study_user_attributes SET value_json = ? WHERE key = 'nlitune:study'",
            [json.dumps({"format": 99})],
        )
    with pytest.raises(NlituneError, match=r"format 99.*Upgrade"):
        nlitune.load_trials()


def test_reading_creates_nothing(storage, tmp_path):
    with pytest.raises(NlituneError, match="no studies"):
        nlitune.load_trials()
    assert not list(tmp_path.iterdir())


def test_a_failed_transaction_leaves_nothing(storage):
    def half_done(connection):
        connection.execute(schema.schema.delete())
        raise KeyError

    with closing(open_database(create=True)) as database:
        with pytest.raises(KeyError):
            database.write(half_done)
        assert database.read(lambda link: link.scalar(sql.select(schema.schema))) == VERSION


def test_the_databases_clock_is_unix_time(storage, tmp_path):
    with closing(open_database(create=True)) as database:
        assert database.read(now) == pytest.approx(tmp_path.stat().st_mtime, abs=300)


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path):
    notes = tmp_path / "notes.db"
    notes.write_text("my notes\n" * 100)
    with pytest.raises(NlituneError, match=r"notes\.db.*not a database"):
        open_database(f"sqlite:///{notes}", create=True)
    assert notes.read_text() == "my notes\n" * 100


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:a@b/hunter2@127.0.0.1:{port}/db",
        "postgresql//me:hunter2@127.0.0.1:{port}/db",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_no_message_shows_a_password(url, caplog, monkeypatch):
    monkeypatch.setattr("nlitune.storage.connecting.BRIEF_PATIENCE", 0)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(NlituneError) as caught:
            open_database(url.format(port=unanswered.getsockname()[1]))
    assert "hunter2" not in str(caught.value) + caplog.text


@pytest.mark.postgres
def test_a_wrong_password_is_not_waited_for(postgres, caplog):
    url = sql.make_url(postgres.url).set(password="hunter2").render_as_string(hide_password=False)
    with pytest.raises(NlituneError, match="authentication failed"):
        open_database(url, create=True)
    assert "Waiting" not in caplog.text


@pytest.mark.postgres
def test_a_silent_server_is_not_waited_for_without_end(postgres, monkeypatch):
    with closing(open_database(postgres.new_database(), create=True)) as database:
        monkeypatch.setattr("nlitune.storage.database.BRIEF_SILENCE", 0.5)
        database.should_give_up = lambda: True
        with pytest.raises(NlituneError, match="no answer"):
            database.read(lambda link: link.exec_driver_sql("SELECT pg_sleep(60)"))


@pytest.mark.parametrize(
    "url", ["sqlite://", "sqlite:///:memory:", "studies.db", "sqlite://tmp/x.db"]
)
def test_a_url_that_would_keep_nothing_is_refused(url):
    with pytest.raises(NlituneError, match=r"sqlite:///studies\.db"):
        storage_url(url)


def test_a_folder_with_odd_characters_holds_the_database(project, tmp_path, monkeypatch):
    monkeypatch.setenv("NLITUNE_HOME", str(tmp_path / "100% é? #1"))
    assert nlitune.optimize(STUDY, max_epochs=1, trials=1).complete
    assert len(nlitune.load_trials(storage=label(storage_url(None)))) == 1
