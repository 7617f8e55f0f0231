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
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO

from nlitune.errors import NlituneError
from nlitune.storage.database import Database
from nlitune.storage.leases import depart, renew
from nlitune.workers.stopping import Stop, stop_on_signals
from nlitune.workers.worker import Assignment, work

logger = logging.getLogger("nlitune.workers.processes")

START_UP_SECONDS = 120
MOST_REPLACEMENTS = 100


class _Child:
    """A worker's process, announced to the database but waiting for `begin`."""

    def __init__(self, database: Database, assignment: Assignment, number: int) -> None:
        threads = str(assignment.options.threads_each)
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nlitune.workers.processes"],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | limits | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C goes to the parent alone, which asks them to stop
        )
        assert self.process.stdin
        self._input = self.process.stdin
        self.number = number
        self.relay = threading.Thread(
            target=_relay, args=(number, self.process.stderr), daemon=True
        )
        self.relay.start()
        me = replace(assignment.me, id=uuid.uuid4().hex, pid=self.process.pid)
        self.assignment = replace(assignment, me=me)
        database.write(renew, me, START_UP_SECONDS)

    def begin(self) -> None:
        # Through a pipe, because arguments would show the password to `ps`.
        with suppress(BrokenPipeError):
            pickle.dump(self.assignment, self._input)
            self._input.flush()

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()


def run_workers(database: Database, assignments: Sequence[Assignment], stop: Stop) -> None:
    """Start a process for each assignment, replace any that is killed, and wait for them all."""
    # All are announced before any begins, so that the first takes only its share.
    children = [_Child(database, each, number) for number, each in enumerate(assignments, 1)]
    replacements = 0
    try:
        for child in children:
            child.begin()
        while children:
            time.sleep(0.05)
            for child in list(children):
                if stop.signal is not None:
                    child.dismiss()
                if (code := child.process.poll()) is None:
                    continue
                children.remove(child)
                child.dismiss()
                child.relay.join(timeout=5)
                with suppress(NlituneError):  # the others need not wait for its lease to run out
                    database.write(depart, child.assignment.me.id)
                if code < 0 and stop.signal is None and replacements < MOST_REPLACEMENTS:
                    logger.warning("Signal %d killed worker %d; replacing it.", -code, child.number)
                    replacements += 1
                    children.append(_Child(database, child.assignment, child.number))
                    children[-1].begin()
    finally:
        for child in children:
            child.dismiss()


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
    try:
        assignment = pickle.load(sys.stdin.buffer)
    except EOFError:  # dismissed before it began
        return 0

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
