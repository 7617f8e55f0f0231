"""32 workers on 36 grids of 25 cells, killed at random: nlitune, then stock Optuna.

    python -m tests.benchmarks.soak [--sqlite] [--workers N] [--kills N]

Both start on an empty database and get the same kills, and a worker that is killed or crashes is
replaced. Stock Optuna is given its own remedy for dead workers: heartbeats and retries.
"""

import argparse
import os
import random
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import ExitStack, chdir
from pathlib import Path

import optuna

from tests.processes import Command, forks, postgres_server
from tests.toy import STUDY, write_project

STUDIES = 36
GRID = {"learning_rate": [1e-4, 1e-3, 1e-2, 3e-2, 1e-1], "hidden_size": [2, 3, 4, 5, 6]}
EPOCHS = 8
EPOCH_SECONDS = 0.08  # what the toy model's brake adds to a trial's epoch
LEASE_SECONDS = 20
LIMIT_SECONDS = 1800


def start_nlitune(url):
    options = ["--space", "soak", "--seeds", STUDIES, "--max-epochs", EPOCHS, "--threads", 1]
    timing = ["--lease-seconds", LEASE_SECONDS, "--checkpoint-seconds", 5]
    return Command(
        "optimize", "--study", STUDY, *options, *timing, NLITUNE_STORAGE=url, TOY_BRAKE="."
    ).process


def stock_worker(url):
    def objective(trial):
        point = [trial.suggest_categorical(name, values) for name, values in GRID.items()]
        time.sleep(EPOCHS * EPOCH_SECONDS)
        return sum(point)

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    warnings.simplefilter("ignore")
    storage = optuna.storages.RDBStorage(
        url,
        engine_kwargs={"connect_args": {"timeout": 60}} if url.startswith("sqlite") else {},
        heartbeat_interval=LEASE_SECONDS // 4,
        grace_period=LEASE_SECONDS,
        heartbeat_stale_trial_callback=optuna.storages.RetryHeartbeatStaleTrialCallback(),
    )
    # Each worker takes the studies in its own order, and skips those that look finished.
    for number in random.SystemRandom().sample(range(STUDIES), STUDIES):
        sampler = optuna.samplers.GridSampler(GRID)
        study = optuna.create_study(
            storage=storage, study_name=f"s{number}", sampler=sampler, load_if_exists=True
        )
        if not sampler.is_exhausted(study):
            study.optimize(objective)


def start_stock(url):
    process = forks.Process(target=stock_worker, args=(url,))
    process.start()
    return process


def soak(start, url, workers, kills):
    """Returns how many workers were killed, and how many crashed or gave up by themselves."""
    chance = random.Random(0)
    running = [start(url) for _ in range(workers)]
    killed = crashed = 0
    deadline = time.monotonic() + LIMIT_SECONDS
    try:
        while running and time.monotonic() < deadline:
            time.sleep(chance.expovariate(1))
            lost = sum(process.exitcode not in (None, 0) for process in running)
            crashed += lost
            running = [process for process in running if process.exitcode is None]
            if running and killed < kills:
                running.pop(chance.randrange(len(running))).kill()
                killed, lost = killed + 1, lost + 1
            if crashed <= 4 * workers:
                running += [start(url) for _ in range(lost)]
    finally:
        for process in running:
            process.kill()
    return killed, crashed


def count_cells(url):
    """Counted through Optuna's own API, by parameters, for both."""
    storage = optuna.storages.RDBStorage(url)
    trials = [
        (study.study_name, trial)
        for study in storage.get_all_studies()
        for trial in optuna.load_study(study_name=study.study_name, storage=storage).trials
    ]
    cells = Counter(
        (name, *sorted(trial.params.items()))
        for name, trial in trials
        if trial.state.name == "COMPLETE"
    )
    states = Counter(trial.state.name for _, trial in trials)
    return len(cells), cells.total() - len(cells), dict(states)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", action="store_true", help="instead of PostgreSQL")
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--kills", type=int, default=40)
    options = parser.parse_args()
    os.environ.pop("NLITUNE_CONFIG", None)
    sound = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(chdir(folder))
        os.environ["NLITUNE_HOME"] = str(folder)
        space = "".join(f"{name} = {values}\n" for name, values in GRID.items())
        write_project(folder, f"[spaces.soak]\n{space}")
        server = None if options.sqlite else stack.enter_context(postgres_server())
        for name, start in (("nlitune", start_nlitune), ("optuna", start_stock)):
            url = server.new_database() if server else f"sqlite:///{folder / name}.db"
            url = url.replace("postgresql:", "postgresql+psycopg:")
            started = time.monotonic()
            killed, crashed = soak(start, url, options.workers, options.kills)
            seconds = time.monotonic() - started
            cells, repeats, states = count_cells(url)
            sound[name] = (cells, repeats) == (25 * STUDIES, 0)
            print(
                f"{name}: {cells} of {25 * STUDIES} cells complete, {repeats} repeats; {killed} "
                f"workers killed, {crashed} crashed; trials {states}; {seconds:.0f} s",
                flush=True,
            )
    sys.exit(0 if sound["nlitune"] else 1)


if __name__ == "__main__":
    main()
