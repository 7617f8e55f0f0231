"""The database's share of a fast run, and how long `status` takes on a large one.

    python -m tests.benchmarks.database [--sqlite]

The engine is replaced by one that only waits, as a worker waits for a GPU. All else is as shipped.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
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


def waiting_engine(epoch_seconds):
    class WaitingEngine:
        def __init__(self, _task, entrants):
            self.entrants = dict(entrants)

        def train(self, epoch, poll):
            time.sleep(epoch_seconds)
            return dict.fromkeys(self.entrants, 1 / epoch)

        def predict(self, split, poll):
            noise = np.random.default_rng().random((len(self.entrants), len(split), 3), np.float32)
            return dict(zip(self.entrants, -noise, strict=True))

        def state(self, key):
            return self.entrants[key].state

        def remove(self, key):
            del self.entrants[key]

    return mock.patch.object(Backend, "start", WaitingEngine)


def database_share(pruner):
    """Time inside transactions, from start to summary: the training thread's, and all threads'."""
    spent, transact = Counter(), Database._transact

    def timed(*arguments):
        started = time.perf_counter()
        try:
            return transact(*arguments)
        finally:
            spent[threading.current_thread()] += time.perf_counter() - started

    command = f"optimize --study {STUDY} --space thesis --max-epochs 300 --pruner {pruner}"
    with waiting_engine(0.2), mock.patch.object(Database, "_transact", timed):
        started = time.perf_counter()
        app(command.split(), standalone_mode=False)
        wall = time.perf_counter() - started
    waiting = spent[threading.main_thread()]
    return (
        f"pruner {pruner}: {wall:.1f} s, of which training waited {waiting / wall:.1%} for the "
        f"database ({spent.total() / wall:.1%} with the lease and progress threads)"
    )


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
        with waiting_engine(0):
            nlitune.optimize(STUDY, space="thesis", max_epochs=600, seed=1, seeds=36)

        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "nlitune", "status"], check=True, capture_output=True)
        asked = time.perf_counter()
        results = load_results()
        lines = [
            f"{len(results.trials)} trials, {len(results.curves)} epochs: status takes "
            f"{asked - started:.2f} s; loading every curve {time.perf_counter() - asked:.2f} s",
            *(database_share(pruner) for pruner in ("none", "median")),
        ]
    print("", *lines, sep="\n")


if __name__ == "__main__":
    main()
