"""Several workers on this machine, each a process of its own.

A worker reads its assignment from standard input, and stops when that closes: on request, or
because its parent has died. It logs to standard error, which the parent passes on.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from nlitune.errors import NlituneError
from nlitune.tuning.database import Database
from nlitune.tuning.presence import depart, renew
from nlitune.tuning.stopping import Stop, stop_on_signals
from nlitune.tuning.worker import Assignment, work

logger = logging.getLogger("nlitune.tuning.local_workers")

START_UP_SECONDS = 120


def run_workers(database: Database, assignments: Sequence[Assignment], stop: Stop) -> None:
    """Start a process for each assignment, and wait for them all."""
    processes = {a.me.id: _spawn(a.options.threads_each) for a in assignments}
    relays = [
        threading.Thread(target=_relay, args=(number, process.stderr), daemon=True)
        for number, process in enumerate(processes.values(), 1)
    ]
    for relay in relays:
        relay.start()
    try:
        placed = [replace(a, me=replace(a.me, pid=processes[a.me.id].pid)) for a in assignments]
        # All are announced before any starts, so that the first takes only its share.
        for assignment in placed:
            database.write(renew, assignment.me, START_UP_SECONDS)
        for assignment in placed:
            _send(processes[assignment.me.id], assignment)
        _wait(database, processes, stop)
    finally:
        for process in processes.values():
            _dismiss(process)
    for relay in relays:
        relay.join(timeout=5)


def _spawn(threads: int) -> subprocess.Popen[bytes]:
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "nlitune.tuning.local_workers"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | limits | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C goes to the parent alone, which then asks them to stop
    )


def _send(process: subprocess.Popen[bytes], assignment: Assignment) -> None:
    # Through a pipe, because arguments and the environment would show the password to `ps`.
    assert process.stdin
    with suppress(BrokenPipeError):
        pickle.dump(assignment, process.stdin)
        process.stdin.flush()


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()


def _wait(database: Database, processes: dict[str, subprocess.Popen[bytes]], stop: Stop) -> None:
    running = dict(processes)
    while running:
        time.sleep(0.05)
        for worker, process in list(running.items()):
            if stop.signal is not None:
                _dismiss(process)
            if (code := process.poll()) is None:
                continue
            del running[worker]
            if code < 0:
                logger.warning("Worker process %d was killed by signal %d.", process.pid, -code)
            with suppress(NlituneError):  # the others need not wait for its lease to run out
                database.write(depart, worker)


def _relay(number: int, stream: IO[bytes]) -> None:
    with stream:
        for raw in stream:
            line = raw.decode(errors="replace").rstrip()
            level, tab, message = line.partition("\t")
            if not (tab and level.isdecimal()):  # a traceback, or a library's warning
                level, message = str(logging.WARNING), line
            logger.log(int(level), "worker %d: %s", number, message)


def _main() -> int:
    logging.basicConfig(format="%(levelno)d\t%(message)s")
    logging.getLogger("nlitune").setLevel(logging.INFO)
    assignment = pickle.load(sys.stdin.buffer)

    def stop_at_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.signal = signal.SIGTERM

    with stop_on_signals() as stop:
        threading.Thread(target=stop_at_end_of_input, daemon=True).start()
        try:
            work(assignment, stop)
        except NlituneError as error:
            logger.error("%s", error)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
