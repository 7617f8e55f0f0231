"""`delete` and `clean` remove what nothing needs, and nothing else."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from rich.filesize import decimal

import nlitune
from tests.housekeeping.homes import checkpoints, contents, studies, worker_on
from tests.toy import STUDY
from tests.workers.dashboard_actions import delete

SHORT = f"{STUDY}.e1"


@pytest.fixture(autouse=True)
def unanswered(project, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())


def run(**options):
    """The files of a new study."""
    before = checkpoints()
    assert nlitune.optimize(STUDY, **{"max_epochs": 1, "trials": 2, **options}).complete
    return checkpoints() - before


def size(files):
    """With their study's signature."""
    signatures = Path("home/owners").glob(f"{min(files).parent.name}.*")
    return decimal(sum(file.stat().st_size for file in (*files, *signatures)))


def test_a_study_goes_with_its_files_once_the_user_agrees(storage, nlitune_cli, monkeypatch):
    doomed, kept = run(), run(tag="kept")
    asked = nlitune_cli("delete", "--study", SHORT)
    assert (asked.status, checkpoints()) == (1, doomed | kept)
    assert size(doomed) in asked.out

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert nlitune_cli("delete", "--study", SHORT).status == 0
    assert (list(studies()), checkpoints()) == ([f"{SHORT}.kept"], kept)
    assert "Nothing to remove" in nlitune_cli("clean").out
    assert nlitune_cli("delete", "--yes").status == 1  # no name never means every study


def test_a_running_study_is_not_deleted_nor_any_with_it(storage, nlitune_cli):
    files = run() | run(tag="busy")
    with worker_on(f"{SHORT}.busy"):
        refused = nlitune_cli("delete", "--study", "*", "--yes")
    assert "A worker is running" in refused.err
    assert (len(studies()), checkpoints()) == (2, files)


def test_a_reused_trial_keeps_its_weights_without_its_donor(nlitune_cli):
    run(trials=9)
    reusing = nlitune.optimize(
        STUDY, max_epochs=1, space={"learning_rate": [0.1], "hidden_size": [8]}
    )
    [trial] = reusing.trials.itertuples()
    assert trial.reused_from == SHORT
    assert nlitune_cli("delete", "--study", SHORT, "--yes").status == 0
    assert nlitune_cli("clean", "--yes", "--unknown").status == 0
    labelled = nlitune.export(trial.study, out="model").predict_file("test.csv")
    assert (labelled["prediction"] == labelled["label"]).mean() == pytest.approx(
        trial.test_accuracy
    )


@pytest.mark.parametrize("place", ["home/studies.db", "home/second.db", "elsewhere.db"])
def test_files_stay_until_the_last_copy_of_their_study_goes(nlitune_cli, place):
    files, url = run(), f"sqlite:///{place}"
    original = {"from_study_name": SHORT, "from_storage": "sqlite:///home/studies.db"}
    optuna.copy_study(**original, to_storage=url, to_study_name="copy")
    if place == "elsewhere.db":  # which the home hears of only when it is run
        nlitune.optimize("copy", trials=2, storage=url)
    assert "kept for" in nlitune_cli("delete", "--study", SHORT, "--yes").out
    nlitune_cli("clean", "--yes", "--unknown")
    assert checkpoints() == files
    nlitune_cli("delete", "--study", "copy", "--yes", "--storage", url)
    assert not checkpoints()


def test_clean_shows_the_size_and_spares_other_databases(storage, nlitune_cli):
    orphans, others = run(), run(storage="sqlite:///other.db")
    delete(SHORT)
    shown = nlitune_cli("clean")
    assert (shown.status, checkpoints()) == (0, orphans | others)
    assert f"Remove {size(orphans)}" in shown.out
    assert nlitune_cli("clean", "--yes").status == 0
    assert checkpoints() == others


@pytest.mark.postgres
def test_a_servers_files_are_kept_unless_it_is_named(postgres, nlitune_cli, monkeypatch):
    url = postgres.new_database()
    files = run(storage=url)
    kept = nlitune_cli("clean", "--yes")
    assert (checkpoints(), "it belongs to postgresql://" in kept.out) == (files, True)
    password = url.partition("@")[0].rpartition(":")[2]
    assert not any(password in file.read_text() for file in Path("home/owners").iterdir())

    monkeypatch.setenv("NLITUNE_STORAGE", url)
    delete(SHORT)
    nlitune_cli("clean", "--yes")
    assert not checkpoints()


def test_files_that_nobody_signed_for_go_only_on_request(nlitune_cli):
    orphans, needed = run(), run(tag="kept")
    shutil.rmtree("home/owners")  # as the first release left a home
    delete(SHORT)
    assert "--unknown" in nlitune_cli("clean", "--yes").out
    assert nlitune_cli("clean", "--yes", "--unknown", "--storage", "sqlite:///typo.db").status == 1
    assert checkpoints() == orphans | needed
    nlitune_cli("clean", "--yes", "--unknown")
    assert checkpoints() == needed


def test_what_a_killed_worker_left_goes_once_nobody_is_at_work(nlitune_cli):
    needed = run()
    folder = min(needed).parent
    earlier, fresh, stale = (
        folder / name for name in ("0.0.1.safetensors", "7.a.1.x.partial", "8.a.1.x.partial")
    )
    for file in (earlier, fresh, stale):
        file.write_text("x")
    os.utime(stale, (0, 0))
    with worker_on(SHORT):
        nlitune_cli("clean", "--yes")
    assert checkpoints() == needed | {earlier, fresh}
    nlitune_cli("clean", "--yes")
    assert checkpoints() == needed | {fresh}


@pytest.mark.parametrize("place", ["home", "home/studies.db"])
def test_nothing_goes_from_a_read_only_home(require, place):
    run(), run(tag="orphan")
    delete(f"{SHORT}.orphan")
    before = contents("home/checkpoints") | contents("home/owners")
    command = [sys.executable, "-m", "nlitune"]
    if os.geteuid() == 0:  # who may write anywhere
        command[:0] = [require(shutil.which("setpriv"), "setpriv"), "--bounding-set=-dac_override"]
    Path(place).chmod(0o555)
    ended = [
        subprocess.run([*command, *words, "--yes"], capture_output=True, text=True)
        for words in (["delete", "--study", SHORT], ["clean"])
    ]
    Path(place).chmod(0o755)
    for each in ended:
        assert (each.returncode, "is read-only for you" in each.stderr) == (1, True), each.stderr
    assert contents("home/checkpoints") | contents("home/owners") == before
    assert list(studies()) == [SHORT]


@pytest.mark.parametrize("archive", ["archive", "home/archive"])
@pytest.mark.parametrize("successor", ["new", "backup"])
def test_a_database_does_not_answer_for_the_one_that_had_its_path(nlitune_cli, archive, successor):
    run(tag="first")
    shutil.copy("home/studies.db", "backup")
    files = run()
    Path(archive).mkdir()
    Path("home/studies.db").rename(f"{archive}/old.db")
    if successor == "backup":
        Path("backup").rename("home/studies.db")
    run(tag="later")
    assert "an earlier studies.db" in " ".join(nlitune_cli("clean", "--yes").out.split())
    assert files <= checkpoints()
    assert nlitune.export(SHORT, storage=f"sqlite:///{archive}/old.db", out="model")
