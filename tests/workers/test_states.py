"""Whatever befalls the workers, in whatever order, each cell ends once and with the same curve.

The workers are objects in this process, which the test advances one move at a time, so a seed
repeats its sequence exactly. $STATE_SEEDS runs more seeds.
"""

import math
import os
import random
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import optuna
import pytest

import nlitune
from nlitune.errors import NlituneError
from nlitune.housekeeping.cleaning import find_leftovers, remove
from nlitune.housekeeping.deleting import delete_studies
from nlitune.results.loading import load_results
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.storage import optuna_tables
from nlitune.storage.checkpoint_files import folder_id
from nlitune.storage.leases import Lease, depart, renew
from nlitune.storage.studies import StudyGoneError, read_studies
from nlitune.workers.options import RunOptions
from nlitune.workers.run import requested_run
from nlitune.workers.runner import StudyRunner, WorkerContext
from nlitune.workers.selection import Request
from nlitune.workers.stopping import Stop
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import optuna_storage

SPACES = """
[spaces.four]
learning_rate = [1e-2, 1e-1]
hidden_size = [2, 4]
"""
GRID = [(rate, size) for rate in (1e-2, 1e-1) for size in (2, 4)]
OFF_GRID = [(1e-3, 2), (1e-2, 8), (1e-3, 8)]
# The second goes on from the first's checkpoints, if they are still there and sound.
CAPS = {f"{STUDY}.four.e2": 2, f"{STUDY}.four.e4": 4}
MOVES = {
    **{"start": 4, "claim": 2, "train": 16, "save": 4, "save_unreported": 2, "stop": 1},
    **{"kill": 2, "pause": 2, "damage": 2, "enqueue": 1, "delete": 0.5, "clean": 1},
}
OPTIONS = RunOptions(device="cpu", lease_seconds=3600, checkpoint_seconds=3600, threads=1)


def curves(name):
    """A (point, curve) for each result."""
    results = load_results(name)
    epochs = results.curves.sort_values("epoch").groupby("trial")
    columns = ["train_loss", "dev_loss", "dev_accuracy"]
    return sorted(
        ((row.learning_rate, row.hidden_size), epochs.get_group(row.trial)[columns].values.tolist())
        for row in results.trials.itertuples()
    )


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("NLITUNE_CONFIG", raising=False)
        patch.delenv("NLITUNE_STORAGE", raising=False)
        patch.setenv("NLITUNE_HOME", str(folder))
        write_project(folder)
        nlitune.optimize(STUDY, max_epochs=4, threads=1)
        return dict(curves(f"{STUDY}.e4"))


@dataclass
class Worker:
    lease: Lease
    runner: StudyRunner


class Cluster:
    """Each method is a move. One that needs a worker takes any."""

    def __init__(self, run, chance):
        self.chance, self.workers = chance, []
        self.enqueued = {name: [] for name in CAPS}
        self.database, self.home, self.opened = run.database, run.home, dict(run.studies)

    def move(self):
        [name] = self.chance.choices(list(MOVES), list(MOVES.values()))
        if name in ("start", "damage", "enqueue", "delete", "clean"):
            getattr(self, name)()
        elif self.workers:
            worker = self.chance.choice(self.workers)
            try:
                getattr(self, name)(worker)
            except StudyGoneError:
                self.kill(worker)

    def any_study(self):
        return self.chance.choice(self.database.read(read_studies))

    def start(self):
        if len(self.workers) < 3:
            study = self.any_study()
            lease = Lease("cpu", folder_id(self.home), [study.uuid])
            self.database.write(renew, lease, 3600)
            context = WorkerContext(self.database, self.home, lease, OPTIONS, Stop(), lambda: None)
            search = Search(study.spec, SearchObjects())
            runner = StudyRunner(context, self.opened[study.uuid], search)
            self.workers.append(Worker(lease, runner))
            runner.claim()

    def claim(self, worker):
        worker.runner.claim()

    def train(self, worker):
        if worker.runner.held:
            worker.runner.step(1)
        else:
            self.kill(worker)

    def save(self, worker):
        worker.runner.writer.checkpoint()

    def save_unreported(self, worker):
        worker.runner.writer.save(worker.runner.held)

    def stop(self, worker):
        self.save_unreported(worker)
        worker.runner.writer.end(list(worker.runner.held), stop_reason="interrupted")
        self.kill(worker)

    def kill(self, worker):
        self.pause(worker)
        self.workers.remove(worker)

    def pause(self, worker):
        """Its lease is over, and it does not know."""
        self.database.write(depart, worker.lease.id)

    def damage(self):
        """Zero some of the tensors in each file of one cell."""
        for file in self.home.checkpoints.glob(f"*/{self.chance.randrange(len(GRID))}.*"):
            data = file.read_bytes()
            file.write_bytes(data[:-300] + bytes(200) + data[-100:])

    def enqueue(self):
        name = self.any_study().name
        if left := [point for point in OFF_GRID if point not in self.enqueued[name]]:
            self.enqueued[name].append(left[0])
            with optuna_storage() as storage:
                point = dict(zip(("learning_rate", "hidden_size"), left[0], strict=True))
                optuna.load_study(study_name=name, storage=storage).enqueue_trial(point)

    def delete(self):
        """And start the study anew."""
        study = self.any_study()
        try:
            delete_studies(self.database, self.home, [study])
        except NlituneError:  # it has a worker, which does not stop the dashboard
            self.database.write(optuna_tables.delete_study, study.id)
        self.enqueued[study.name].clear()
        with requested_run(Request([study.name]), OPTIONS) as run:
            self.opened |= run.studies

    def clean(self):
        spare, _ = find_leftovers(self.home, self.database)
        remove(path for leftover in spare for path in leftover.paths)


@pytest.mark.parametrize("seed", range(int(os.environ.get("STATE_SEEDS", 6))))
def test_each_cell_ends_once_with_the_undisturbed_curve(undisturbed, monkeypatch, seed):
    write_project(Path.cwd(), SPACES)
    # A worker visits the database after every epoch, or only when it must.
    monkeypatch.setattr("nlitune.workers.runner.VISIT_SECONDS", 2 * [math.inf if seed % 2 else 0])
    with requested_run(Request(list(CAPS)), OPTIONS) as run:
        cluster = Cluster(run, random.Random(seed))
        for _ in range(80):
            cluster.move()
        for worker in cluster.workers:
            cluster.pause(worker)
        # The first run counts the deaths that it finds, which may be a cell's third.
        nlitune.optimize(list(CAPS), threads=1)
        assert nlitune.optimize(list(CAPS), threads=1, retry_failed=True).complete
        for worker in cluster.workers:  # each wakes to find its cells done
            with suppress(StudyGoneError):
                while worker.runner.held:
                    worker.runner.step(1)

    for name, cap in CAPS.items():
        points = sorted(GRID + cluster.enqueued[name])
        assert curves(name) == [(point, undisturbed[point][:cap]) for point in points]
        states = nlitune.load_trials(name, all_attempts=True)["state"]
        assert list(states[states != "FAIL"]) == ["COMPLETE"] * len(points)
