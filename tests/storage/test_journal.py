"""A SQLite file is in WAL mode only where that cannot corrupt it."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nlitune import NlituneError
from nlitune.storage.connecting import open_database
from nlitune.storage.leases import Lease, live_workers, present, renew
from tests.processes import wait_until

FILE = "home/studies.db"
SOUND, UNSAFE = ("ext4", (3, 51, 3)), [("nfs4", (3, 51, 3)), ("ext4", (3, 51, 2))]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def pretend(file_system, version):
        mounts = [
            SimpleNamespace(mountpoint="/", fstype="lustre"),
            SimpleNamespace(mountpoint=str(tmp_path.resolve()), fstype=file_system),
        ]
        monkeypatch.setattr("psutil.disk_partitions", lambda **_: mounts)
        monkeypatch.setattr("sqlite3.sqlite_version_info", version)

    return pretend


def mode():
    with closing(sqlite3.connect(FILE)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


@pytest.mark.parametrize("place", [SOUND, *UNSAFE])
def test_a_new_file_gets_wal_mode_only_where_it_is_safe(machine, place):
    machine(*place)
    open_database(create=True).close()
    assert mode() == ("wal" if place == SOUND else "delete")


@pytest.mark.parametrize("place", UNSAFE)
def test_a_file_leaves_wal_mode_with_its_rows_or_is_refused(machine, monkeypatch, place):
    machine(*SOUND)
    with closing(open_database(create=True)) as other:
        other.write(renew, Lease("cpu", "home", []), 600)
        machine(*place)
        with monkeypatch.context() as patch:
            patch.setattr("nlitune.storage.journal.SWITCH_SECONDS", 0)
            with pytest.raises(NlituneError, match="have it open"):
                open_database()
    assert mode() == "wal"

    def start(_):
        with closing(open_database(create=True)) as database:
            return len(database.read(live_workers))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(4))) == [1] * 4
    assert mode() == "delete"


def test_a_commit_that_a_reader_holds_up_is_made_once_it_has_gone(machine, monkeypatch):
    machine(*UNSAFE[1])
    monkeypatch.setattr("nlitune.storage.database.BRIEF_SILENCE", 0.05)
    tries = []

    def arrive(connection):
        tries.append(renew(connection, Lease("cpu", "home", []), 600))

    with closing(open_database(create=True)) as database, ThreadPoolExecutor(1) as pool:
        with closing(sqlite3.connect(FILE)) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM nlitune_workers").fetchall()
            writing = pool.submit(database.write, arrive)
            wait_until(lambda: len(tries) > 1)
        writing.result()
        assert len(database.read(live_workers)) == 1


def test_two_machines_do_not_write_through_a_network_file_system(machine):
    machine(*UNSAFE[0])
    here, beside = Lease("cpu", "home", []), Lease("cpu", "home", [])
    far = replace(here, id="far", host="far")
    with closing(open_database(create=True)) as database:
        with present(database, here, 600), present(database, beside, 600):
            with pytest.raises(NlituneError, match="PostgreSQL"), present(database, far, 600):
                pass
            assert database.read(live_workers).keys() == {here.id, beside.id}
        with present(database, far, 600):
            assert list(database.read(live_workers)) == ["far"]
