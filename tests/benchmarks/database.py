"""Whether the host and the database keep up with a fast GPU, and with very long curves.

    python -m tests.benchmarks.database [--sqlite]

The engine is a stand-in that only takes its time, as a GPU's stream does. All else is as shipped.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections import Counter
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import numpy as np

import nlitune
from nlitune.cli import app
from nlitune.results.loading import load_results
from nlitune.storage.database import Database
from nlitune.training.engines import Backend
from tests.processes import postgres_server
from tests.toy import STUDY, write_project
from tests.workers.dashboard_actions import request

EPOCH_SECONDS = 0.02


class StandIn:
    """Each epoch is ready `seconds` after it was asked for."""

    seconds = EPOCH_SECONDS

    def __init__(self, data, starts):
        self.starts, self.due = dict(starts), {}

    def ready(self, epoch):
        return time.perf_counter() >= self.due.setdefault(epoch, time.perf_counter() + self.seconds)

    def finish(self, epoch, poll):
        del self.due[epoch]
        shared = {"train_loss": 1 / epoch, "dev_accuracy": 0.5}
        return {key: shared | {"dev_loss": key + 1 / epoch} for key in self.starts}

    def predict(self, split, poll):
        return dict.fromkeys(self.starts, np.zeros((len(split), 3), np.float32))

    def keep_best(self, keys):
        pass

    def best_weights(self, key):
        return self.starts[key].state.weights

    def state(self, key):
        return self.starts[key].state

    def remove(self, key):
        del self.starts[key]


def run(options, seconds=EPOCH_SECONDS):
    """Returns the wall time, and each thread's time inside transactions."""
    spent, transact = Counter(), Database._transact

    def timed(*arguments):
        started = time.perf_counter()
        try:
            return transact(*arguments)
        finally:
            spent[threading.current_thread()] += time.perf_counter() - started

    with (
        mock.patch.object(StandIn, "seconds", seconds),
        mock.patch.object(Backend, "start", StandIn),
        mock.patch.object(Backend, "has_room", lambda _, studies: studies < 12),
        mock.patch.object(Database, "_transact", timed),
    ):
        started = time.perf_counter()
        app(f"optimize --study {STUDY} --space thesis {options}".split(), standalone_mode=False)
        return time.perf_counter() - started, spent


def keeping_up(studies, pruner, epochs=10_000):
    tag = f"{pruner}{studies}"
    wall, spent = run(f"--seeds {studies} --max-epochs {epochs} --pruner {pruner} --tag {tag}")
    return (
        f"{studies} at once, pruner {pruner}: {1000 * wall / epochs:.1f} ms an epoch from start "
        f"to end; training waited {spent[threading.main_thread()] / wall:.1%} for the database "
        f"({spent.total() / wall:.1%} with the lease and progress threads)"
    )


def long_curves(epochs=100_000):
    wall, _ = run(f"--max-epochs {epochs}", seconds=0)
    name = f"{STUDY}.thesis.e{epochs}"
    status = [sys.executable, "-m", "nlitune", "status"]
    steps = {
        "status": lambda: subprocess.run(status, check=True, capture_output=True),
        "loading every epoch": lambda: load_results(name),
        "plain optuna-dashboard": lambda: request(name),
        "the report": lambda: nlitune.analyze(name, out="report"),
    }
    times = ", ".join(f"{what} {timeit.timeit(steps[what], number=1):.1f} s" for what in steps)
    return f"25 curves of {epochs:,} epochs: the host {1000 * wall / epochs:.2f} ms each, {times}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", action="store_true", help="instead of PostgreSQL")
    options = parser.parse_args()
    os.environ.pop("NLITUNE_CONFIG", None)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(chdir(folder))
        write_project(folder, "patience = 1000")
        server = None if options.sqlite else stack.enter_context(postgres_server())
        url = server.new_database() if server else f"sqlite:///{folder / 'studies.db'}"
        os.environ |= {"NLITUNE_HOME": str(folder), "NLITUNE_STORAGE": url}
        run("--max-epochs 2", seconds=0)  # imports and caches
        lines = [keeping_up(1, "none"), keeping_up(12, "none"), keeping_up(12, "median")]
        lines.append(long_curves())
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
