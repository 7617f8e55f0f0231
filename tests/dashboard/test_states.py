"""The state of a study, from workers' rows that the tests write."""

import json
import shlex
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import optuna
import pytest

import nlitune
from nlitune.errors import NlituneError
from nlitune.results.progress import showing_progress
from nlitune.results.watching import Watcher, read_status
from nlitune.storage.connecting import open_database, open_unchanged
from nlitune.storage.leases import LEFT, Lease, depart, live_workers, present, renew
from nlitune.storage.optuna_tables import set_attributes, set_state
from nlitune.storage.schema import workers
from nlitune.storage.url import storage_url
from tests.processes import wait_until
from tests.toy import STUDY


@pytest.fixture
def database(studies):
    with closing(open_database()) as database:
        yield database


def status(database):
    return read_status(database).studies[0]


def join(database, **options):
    lease = Lease("cpu", "home", [status(database).study.uuid], **options)
    database.write(renew, lease, 60)
    return lease


def hold(database, lease):
    """Put the first study's first trial back in training."""
    database.write(set_state, 1, "RUNNING")
    attributes = {"worker": lease.id, "stop_reason": None, "epochs": 3, "steps": 3}
    database.write(set_attributes, {1: attributes})


def change(database, lease, **columns):
    update = workers.update().where(workers.c.id == lease.id).values(columns)
    database.write(lambda connection: connection.execute(update))


def ended_process():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return process.pid


def test_a_process_that_is_gone_is_noticed_at_once_but_only_on_its_own_machine(database):
    hold(database, lease := join(database, pid=ended_process()))
    found = status(database)
    assert (found.state, found.seconds_left, found.counts["running"]) == ("stalled", None, 0)
    assert found.command == f"nlitune optimize --study {STUDY}"
    assert database.read(live_workers) == {}

    change(database, lease, machine="another")
    assert (status(database).state, status(database).command) == ("running", "")


def test_a_silent_worker_promises_no_time_and_stalls_when_its_lease_ends(database):
    hold(database, lease := join(database))
    assert status(database).seconds_left > 0
    assert status(database).fraction_done == pytest.approx((8 + 3 / 6) / 9)

    change(database, lease, heard=workers.c.heard - 40, expires=workers.c.expires - 40)
    found = read_status(database)
    assert (found.studies[0].state, found.workers[0].state) == ("running", "silent")
    assert (found.seconds_left, found.studies[0].seconds_left) == (None, None)

    change(database, lease, expires=workers.c.expires - 40)
    found = read_status(database)
    assert (found.states, found.workers) == ({"stalled": 1, "done": 1}, [])
    assert [worker.lease for worker in found.dead_workers] == [lease]


def test_a_study_is_stalled_only_if_a_death_is_why_it_waits(database):
    hold(database, stopped := join(database))
    database.write(depart, stopped.id, LEFT)
    database.write(depart, stopped.id)  # as its parent may, a moment later
    assert status(database).state == "stopped"
    change(database, stopped, heard=workers.c.heard - 1)
    idle = join(database)
    assert status(database).state == "queued"
    database.write(depart, idle.id)
    assert status(database).state == "stalled"

    hold(database, idle)
    database.write(depart, join(database).id, LEFT)
    assert status(database).state == "stalled"
    database.write(lambda connection: connection.execute(workers.delete()))
    assert status(database).state == "stalled"  # the trial was never given back


@pytest.mark.parametrize("error", [NlituneError("The disk is full."), ValueError("secret")])
def test_a_workers_error_is_the_reason_if_it_is_one_of_ours(database, error):
    hold(database, lease := join(database))
    with pytest.raises(type(error)), present(database, lease, 60):
        raise error
    found = status(database)
    assert found.state == "stalled"
    assert type(error).__name__ in found.reason or "The disk is full." in found.reason
    assert "secret" not in found.reason


def test_a_watcher_sees_a_complete_study_open_again(database):
    watcher = Watcher("my own.toml")
    assert database.read(watcher.read).states == {"done": 2}
    optuna.load_study(study_name=STUDY, storage=database.label).enqueue_trial({"hidden_size": 3})
    found = database.read(watcher.read).studies[0]
    assert (found.state, found.tally) == ("stopped", "9 of 10 done")
    assert found.command.endswith("--config 'my own.toml'")


def test_a_watcher_sees_each_epoch_each_new_holder_and_each_death(database):
    watcher, first, second = Watcher(), join(database), join(database)

    def seen():
        found = database.read(watcher.read).studies[0]
        return found.workers, found.epoch

    hold(database, first)
    assert seen() == ({first.id}, 3)
    database.write(set_attributes, {1: {"epochs": 4, "steps": 4}})
    assert seen() == ({first.id}, 4)
    database.write(set_attributes, {1: {"worker": second.id}})
    assert seen() == ({second.id}, 4)
    database.write(depart, second.id)
    assert seen() == (set(), 0)


def test_one_command_goes_on_with_all_the_studies_that_a_death_stalled(
    project, nlitune_cli, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("nlitune.workers.run.Run.execute", lambda *_: None)
        nlitune.optimize(STUDY, seeds=2, trials=1)
    with closing(open_database()) as database:
        uuids = [each.study.uuid for each in read_status(database).studies]
        database.write(renew, Lease("cpu", "home", uuids, pid=ended_process()), 60)
        (trouble,) = read_status(database).troubles
        assert trouble.state == "stalled"
        assert trouble.command in nlitune_cli("status").out
        assert nlitune_cli(*shlex.split(trouble.command)[1:]).status == 0
        assert read_status(database).states == {"done": 2}


def test_the_command_names_a_database_that_is_not_the_default(database, monkeypatch):
    hold(database, join(database, pid=ended_process()))
    monkeypatch.setenv("NLITUNE_HOME", "elsewhere")
    assert status(database).command.endswith(f"--storage {database.label}")


def test_a_study_with_a_sampler_object_goes_on_from_python_only(project):
    study = nlitune.optimize(STUDY, sampler=optuna.samplers.RandomSampler(0), trials=1).study
    study.enqueue_trial({})
    with closing(open_database()) as database:
        found = status(database)
    assert (found.state, found.command) == ("stopped", "")
    assert "nlitune.optimize" in found.reason


def test_a_worker_that_died_under_the_first_release_stalls_its_study(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "studies-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(open_unchanged(storage_url(None))) as copy:
        found = read_status(copy)
    assert found.states == {"done": 1, "stopped": 1}
    uuids = json.dumps([each.study.uuid for each in found.studies])
    with closing(sqlite3.connect("home/studies.db")) as plain, plain:
        row = ("old", "far", 1, "cpu", "home", uuids, time.time() - 60)
        plain.execute("INSERT INTO nlitune_workers VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    with closing(open_database()) as database:
        assert read_status(database).states == {"done": 1, "stalled": 1}
        database.write(renew, Lease("cpu", "home", json.loads(uuids)), 60)
        assert read_status(database).states == {"done": 1, "queued": 1}


def test_progress_shows_on_a_terminal_and_nowhere_else(database, capsys, monkeypatch):
    hold(database, join(database))
    uuids = [status(database).study.uuid]
    with showing_progress(database, uuids):
        pass
    assert capsys.readouterr() == ("", "")

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress(database, uuids):
        assert wait_until(lambda: "8 of 9 done, 1 running" in capsys.readouterr().err)
