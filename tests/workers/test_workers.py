"""Real processes on one database. Whatever befalls them, the result is a single worker's."""

import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import psutil
import pytest

import nlitune
from nlitune.errors import NlituneError
from nlitune.results.loading import load_results
from nlitune.results.watching import read_status
from nlitune.storage.connecting import open_database
from tests.processes import Command, wait_until
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import delete, rename

EPOCHS = 24  # the brake makes each from the 16th last nine seconds
SCORES = ["best_epoch", "epochs", "train_accuracy", "dev_loss", "test_accuracy", "test_f1"]


def by_cell(results):
    """Each cell's scores and curve, with nothing that depends on who trained it."""
    trials = results.trials
    curves = results.curves.merge(trials[["study", "trial", "cell"]]).drop(columns="trial")
    return (
        trials.set_index("cell")[["learning_rate", "hidden_size", *SCORES]].sort_index(),
        curves.set_index(["cell", "epoch"]).sort_index(),
    )


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("NLITUNE_CONFIG", raising=False)
        patch.setenv("NLITUNE_HOME", str(folder))
        patch.setenv("NLITUNE_STORAGE", f"sqlite:///{folder / 'alone.db'}")
        write_project(folder)
        nlitune.optimize(STUDY, max_epochs=EPOCHS, threads=1)
        return by_cell(load_results())


@pytest.fixture
def assert_whole(undisturbed):
    def check():
        attempts = nlitune.load_trials(all_attempts=True)
        assert sorted(attempts.query("state == 'COMPLETE'")["cell"]) == list(range(9))
        assert len(attempts) == 9  # a resumed cell remains one trial
        for found, expected in zip(by_cell(load_results()), undisturbed, strict=True):
            pd.testing.assert_frame_equal(found, expected, check_exact=True)

    return check


@pytest.fixture
def brake(tmp_path, monkeypatch):
    """While this file exists, the study is too slow to finish."""
    path = tmp_path / "brake"
    path.touch()
    monkeypatch.setenv("TOY_BRAKE", str(path))
    return path


@pytest.fixture
def start(project):
    started = []

    def start_worker(*options, **environment):
        common = ["--study", STUDY, "--max-epochs", EPOCHS, "--threads", 1]
        started.append(Command("optimize", *common, *options, **environment))
        return started[-1]

    yield start_worker
    for worker in started:
        worker.process.kill()


def cells():
    try:
        with closing(open_database()) as database:
            return [cell for study in read_status(database).studies for cell in study.cells]
    except NlituneError:
        return []


def wait_for_epoch(epoch):
    wait_until(lambda: min((cell.epochs for cell in cells()), default=0) >= epoch)


def holders():
    return {cell.get("worker") for cell in cells() if cell.state == "running"}


def finishers():
    return {cell.get("worker") for cell in cells() if cell.state == "done"}


def test_eight_workers_cold_start_on_an_empty_database(storage, start, assert_whole):
    workers = [start() for _ in range(8)]
    for worker in workers:
        worker.succeeds()
    assert_whole()
    assert sum("Reading the vectors" in worker.output for worker in workers) == 1


def test_a_late_worker_is_handed_half_of_the_cost(storage, start, brake, assert_whole):
    first = start()
    wait_for_epoch(2)
    late = start()
    wait_until(lambda: len(holders()) == 2)
    sizes = pd.DataFrame(
        {"worker": c.get("worker"), "size": c.parameters["hidden_size"]} for c in cells()
    )
    assert sizes.groupby("worker")["size"].sum().max() <= 0.6 * sizes["size"].sum()
    brake.unlink()
    first.succeeds()
    late.succeeds()
    assert_whole()
    assert len(finishers()) == 2
    assert "resuming" in late.output


def test_a_killed_workers_cells_resume_from_their_checkpoints(storage, start, brake, assert_whole):
    victim = start("--lease-seconds", 2, "--checkpoint-seconds", 0.5)
    wait_for_epoch(4)
    victim.send(signal.SIGKILL)
    victim.wait()
    brake.unlink()
    successor = start()
    successor.succeeds()
    assert_whole()
    assert "resuming 9 cells" in successor.output


def test_a_worker_paused_past_its_lease_writes_nothing(storage, start, brake, assert_whole):
    sleeper = start("--lease-seconds", 2, "--checkpoint-seconds", 0.5)
    wait_for_epoch(3)
    sleeper.pause(storage)
    brake.unlink()
    start().succeeds()
    before = load_results(all_attempts=True)

    sleeper.send(signal.SIGCONT)
    sleeper.succeeds()
    assert "lost the claim on 9 cells" in sleeper.output
    after = load_results(all_attempts=True)
    pd.testing.assert_frame_equal(before.trials, after.trials)
    pd.testing.assert_frame_equal(before.curves, after.curves)
    assert_whole()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_stopped_worker_saves_and_releases_at_once(storage, start, brake, assert_whole, number):
    worker = start("--lease-seconds", 3600)
    wait_for_epoch(2)
    worker.send(number)
    assert worker.wait() == 128 + number
    assert "best so far" in worker.output
    assert "Traceback" not in worker.output
    assert {cell.state for cell in cells()} == {"waiting"}
    assert nlitune.load_trials().empty
    reached = min(cell.epochs for cell in cells())

    brake.unlink()
    rerun = start()
    rerun.succeeds()
    # Only the signal has saved anything. A step that outlasts `COPY_SECONDS`, as on a busy machine,
    # is cut short, and the checkpoint is then of the last copy.
    assert 0 < int(re.findall(r"resuming 9 cells after epoch (\d+)", rerun.output)[0]) <= reached
    assert_whole()


@pytest.mark.postgres
def test_workers_outlast_a_restart_of_postgresql(postgres, monkeypatch, start, brake, assert_whole):
    monkeypatch.setenv("NLITUNE_STORAGE", postgres.new_database())
    workers = [start("--lease-seconds", 2, "--checkpoint-seconds", 0.5) for _ in range(2)]
    wait_until(lambda: len(holders()) == 2)
    postgres.control("stop")
    try:
        wait_until(lambda: all("Waiting for the database" in w.output for w in workers))
        time.sleep(2)  # so that both leases run out
    finally:
        postgres.control("start")
    brake.unlink()
    password = postgres.url.partition("@")[0].rpartition(":")[2]
    for worker in workers:
        worker.succeeds()
        assert "The database answers again." in worker.output
        assert password not in worker.output
    assert_whole()


@pytest.mark.postgres
def test_a_stop_while_postgresql_is_down_saves_the_work(
    postgres, monkeypatch, start, brake, assert_whole
):
    monkeypatch.setenv("NLITUNE_STORAGE", postgres.new_database())
    worker = start("--checkpoint-seconds", 3600)
    wait_for_epoch(2)
    postgres.control("stop")
    try:
        wait_until(lambda: "Waiting for the database" in worker.output)
        worker.send(signal.SIGTERM)
        assert worker.wait() == 128 + signal.SIGTERM, worker.output
    finally:
        postgres.control("start")
    brake.unlink()
    successor = start()
    successor.succeeds()
    assert "resuming 9 cells" in successor.output
    assert_whole()


def test_without_a_shared_folder_a_cell_starts_again(start, brake, assert_whole, tmp_path):
    worker = start()
    wait_for_epoch(2)
    worker.send(signal.SIGTERM)
    worker.wait()
    brake.unlink()
    url = f"sqlite:///{tmp_path / 'home' / 'studies.db'}"
    elsewhere = start("--storage", url, NLITUNE_HOME=str(tmp_path / "elsewhere"))
    elsewhere.succeeds()
    assert "starting 9 cells again" in elsewhere.output
    assert_whole()


def test_a_cell_that_kills_its_process_stops_no_other(start):
    codes = []
    while not codes or codes[-1] == -signal.SIGKILL:
        codes.append(start("--lease-seconds", 1, TOY_FAULT="die").wait())
        assert len(codes) < 10
    assert codes[-1] == 1
    trials = nlitune.load_trials()
    assert trials.groupby("hidden_size")["state"].agg(set).to_dict() == {
        2: {"COMPLETE"},
        4: {"FAIL"},
        8: {"COMPLETE"},
    }
    assert trials.query("state == 'FAIL'")["error"].str.contains("died").all()


def test_preemptions_never_count_as_failures(start, brake, assert_whole):
    for _ in range(4):
        worker = start()
        wait_until(holders)
        worker.send(signal.SIGTERM)
        worker.wait()
    brake.unlink()
    start().succeeds()
    assert_whole()


def test_trials_is_a_total_and_tpe_runs_a_few_at_a_time(storage, project):
    arguments = ["--study", STUDY, "--sampler", "tpe", "--trials", 20, "--parallel", 2]
    for worker in [Command("optimize", *arguments, "--threads", 1) for _ in range(3)]:
        worker.succeeds()
    trials = nlitune.load_trials().set_index("cell").sort_index()
    assert list(trials.index) == list(range(20))
    assert set(trials["state"]) == {"COMPLETE", "PRUNED"}
    # When cell n was proposed, at most one of the n before it was still without its result.
    assert all(trials["sampled_from"][cell] >= cell - 1 for cell in range(10, 20))


def test_local_workers_share_a_study_are_replaced_and_stop_together(start, brake, assert_whole):
    parent = start("--workers", 2)
    wait_until(lambda: len(holders()) == 2)
    assert len(nlitune.load_trials(all_attempts=True)) == 9  # shared out, not handed over
    wait_for_epoch(1)
    before = holders()
    psutil.Process(parent.process.pid).children()[0].kill()
    wait_until(lambda: len(holders()) == 2 and holders() != before)
    children = psutil.Process(parent.process.pid).children()
    parent.send(signal.SIGINT)
    assert parent.wait() == 130, parent.output
    assert len(children) == 2
    assert not any(child.is_running() for child in children)
    assert {cell.state for cell in cells()} == {"waiting"}
    brake.unlink()
    start().succeeds()
    assert_whole()


def test_renaming_a_running_study_loses_nothing(storage, start, brake, undisturbed):
    worker = start()
    wait_for_epoch(2)
    rename(f"{STUDY}.e{EPOCHS}", "my favourite")
    brake.unlink()
    worker.succeeds()
    results = load_results()
    assert set(results.trials["study"]) == {"my favourite"}
    pd.testing.assert_frame_equal(by_cell(results)[0], undisturbed[0], check_exact=True)


def test_a_study_deleted_under_a_worker_is_not_written_to_again(start, brake, monkeypatch):
    worker = start()
    wait_for_epoch(1)
    delete(f"{STUDY}.e{EPOCHS}")
    monkeypatch.delenv("TOY_BRAKE")
    recreated = nlitune.optimize(STUDY, max_epochs=2)
    assert worker.wait() == 1
    assert "deleted" in worker.output
    pd.testing.assert_frame_equal(nlitune.load_trials(all_attempts=True), recreated.trials)
    assert list(recreated.trials["epochs"]) == [2] * 9


def test_workers_and_a_page_that_never_rests_share_a_rollback_journal(
    start, assert_whole, monkeypatch
):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 40, 1))
    with closing(open_database(create=True)) as database, ThreadPoolExecutor(3) as pool:
        workers = [start() for _ in range(4)]

        def poll():
            reads = 0
            while not done.wait(0.05):
                reads += bool(read_status(database))
            return reads

        done = threading.Event()
        pages = [pool.submit(poll) for _ in range(3)]
        try:
            for worker in workers:
                worker.succeeds()
        finally:
            done.set()
        assert all(page.result() for page in pages)
        mode = database.read(lambda link: link.exec_driver_sql("PRAGMA journal_mode").scalar())
    assert mode == "delete"
    assert not any("Waiting for the database" in worker.output for worker in workers)
    assert_whole()
