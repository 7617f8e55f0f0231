"""Workers end when they are told to, whatever the model or the database is doing."""

import signal
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import nlitune
from nlitune.storage.connecting import open_database
from nlitune.storage.leases import live_workers
from nlitune.workers import stopping
from tests.processes import Command, wait_until
from tests.toy import STUDY, write_project

HANGING = """
[models.hanging]
class = "tests.workers.hanging:Hanging"
space = "nine"
protocol = "short"
"""


@pytest.fixture
def start(tmp_path):
    write_project(tmp_path, HANGING)
    started = []

    def start_worker(*options, study="tiny-hanging-mini", **environment):
        started.append(Command("optimize", "--study", study, *options, **environment))
        return started[-1]

    yield start_worker
    pids = [command.process.pid for command in started if command.process.is_alive()]
    for pid in pids + hung():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()


def hung():
    return [int(path.stem) for path in Path().glob("*.hung")]


def leases():
    with closing(open_database()) as database:
        return database.read(live_workers)


@pytest.mark.parametrize(
    ("hang", "number", "workers"),
    [
        ("python", signal.SIGTERM, 1),
        ("compiled", signal.SIGINT, 1),
        ("compiled", signal.SIGINT, 2),
    ],
)
def test_a_second_signal_ends_a_hung_worker_and_frees_its_cells(start, hang, number, workers):
    command = start("--lease-seconds", 3600, "--workers", workers, HANG=hang)
    wait_until(lambda: len(hung()) == workers)
    command.send(number)
    time.sleep(1)
    assert command.process.is_alive()
    command.send(number)
    assert command.wait(30) == 128 + number
    assert "Traceback" not in command.output
    assert not any(map(psutil.pid_exists, hung()))
    assert not leases()


def test_one_signal_ends_a_hung_worker_after_the_grace_period(start):
    command = start("--lease-seconds", 3600, HANG="python", HANG_GRACE="0.5")
    wait_until(hung)
    command.send(signal.SIGTERM)
    assert command.wait(30) == 143
    assert "does the model hang?" in command.output
    assert not leases()
    assert nlitune.optimize("tiny-hanging-mini").complete


def test_a_signal_and_its_echo_leave_time_to_save(monkeypatch):
    monkeypatch.setattr(stopping, "ECHO_SECONDS", 60)
    saved = False
    with stopping.stop_on_signals() as stop:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        saved = True
    assert (stop.signal, saved) == (signal.SIGTERM, True)


def test_a_worker_that_dies_without_a_signal_is_replaced(start):
    command = start("--workers", 2, HANG="exit")
    command.succeeds()
    assert "Exit status 1 ended worker" in command.output
    # On Windows, a thread that waits on standard input keeps SciPy from loading.
    assert {Path(f"{pid}.hung").read_text() for pid in hung()} == {"True"}


@contextmanager
def frozen(server):
    processes = [server.process]
    server.process.suspend()
    try:
        for child in server.process.children():
            with suppress(psutil.NoSuchProcess):
                child.suspend()
                processes.append(child)
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@pytest.mark.postgres
def test_a_frozen_server_is_noticed_and_holds_up_no_stop(postgres, monkeypatch, start, tmp_path):
    monkeypatch.setenv("NLITUNE_STORAGE", postgres.new_database())
    brake = tmp_path / "brake"
    brake.touch()
    patient, stopped = (
        start("--max-epochs", 40, "--lease-seconds", lease, study=STUDY, TOY_BRAKE=str(brake))
        for lease in (10, 3600)
    )
    wait_until(lambda: all("running" in worker.output for worker in (patient, stopped)))
    with frozen(postgres):
        wait_until(lambda: "Waiting for the database" in patient.output, 30)
        stopped.send(signal.SIGTERM)
        assert stopped.wait(60) == 143
    assert "does the model hang?" not in stopped.output
    assert "Traceback" not in stopped.output
    wait_until(lambda: "The database answers again." in patient.output)
    patient.send(signal.SIGTERM)
    assert patient.wait() == 143
