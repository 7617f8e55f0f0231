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

import psutil

from nlitune.errors import NlituneError
from nlitune.storage.database import Database
from nlitune.storage.leases import KILLED, LEFT, depart, renew
from nlitune.workers.stopping import Interrupted, Stop, stop_on_signals
from nlitune.workers.worker import Assignment, work

logger = logging.getLogger("nlitune.workers.processes")

START_UP_SECONDS = 120
MOST_REPLACEMENTS = 100
GAVE_UP = 70
"""A worker's exit status after an error that it has reported. Any other but 0 means that it was
killed: Windows has no negative status for that."""


class _Child:
    """A worker's process, announced to the database but waiting for `begin`."""

    def __init__(self, database: Database, assignment: Assignment, number: int) -> None:
        threads = str(assignment.options.threads_each)
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
        python = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nlitune.workers.processes"],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | limits | python,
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
        with suppress(NlituneError):  # then the worker itself waits for the database
            database.write(renew, me, START_UP_SECONDS)

    def begin(self) -> None:
        # Through a pipe, because arguments would show the password to `ps`.
        with suppress(BrokenPipeError):
            pickle.dump(self.assignment, self._input)
            self._input.flush()

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()

    def kill(self) -> None:
        """End the process, and any that the user's model has started."""
        with suppress(psutil.NoSuchProcess):
            for descendant in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
        self.process.kill()
        self.process.wait()


def run_workers(database: Database, assignments: Sequence[Assignment], stop: Stop) -> None:
    """Start a process for each assignment, replace any that is killed, and wait for them all."""
    children: list[_Child] = []

    def free_cells(ended: Sequence[_Child]) -> None:
        for child in ended:
            child.dismiss()
            with suppress(NlituneError):  # the others need not wait for its lease to run out
                database.write(depart, child.assignment.me.id, LEFT if stop.signal else KILLED)

    def kill_all() -> None:
        for child in children:
            child.kill()
        free_cells(children)

    database.should_give_up = lambda: stop.signal is not None
    stop.free_cells = kill_all
    replacements = 0
    try:
        # All are announced before any begins, so that the first takes only its share.
        children.extend(_Child(database, each, n) for n, each in enumerate(assignments, 1))
        for child in children:
            child.begin()
        while children:
            time.sleep(0.05)
            try:
                stop.poll()
            except Interrupted:
                for child in children:
                    child.dismiss()
            for child in [child for child in children if child.process.poll() is not None]:
                children.remove(child)
                child.relay.join(timeout=5)
                free_cells([child])
                status = child.process.returncode
                if status in (0, GAVE_UP) or stop.signal or replacements == MOST_REPLACEMENTS:
                    continue
                cause = f"Signal {-status} killed" if status < 0 else f"Exit status {status} ended"
                logger.warning("%s worker %d; replacing it.", cause, child.number)
                replacements += 1
                children.append(_Child(database, child.assignment, child.number))
                children[-1].begin()
    except Exception:
        for child in children:
            child.dismiss()
        raise
    except BaseException:  # a second signal
        kill_all()
        raise


def _relay(number: int, stream: IO[bytes]) -> None:
    with stream:
        for raw in stream:
            line = raw.decode(errors="replace").rstrip()
            level, tab, message = line.partition("\t")
            if not (tab and level.isdecimal()):  # a traceback, or a library's warning
                level, message = str(logging.WARNING), line
            logger.log(int(level), "worker %d: %s", number, message)


def _main() -> int:
    # The pipe moves off standard input. On Windows, SciPy's libraries cannot load while a thread
    # is reading that.
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.basicConfig(format="%(levelno)d\t%(message)s")
    logging.getLogger("nlitune").setLevel(logging.INFO)

    def stop_at_end_of_input() -> None:
        os.read(pipe.fileno(), 1)
        stop.signal = signal.SIGTERM

    with stop_on_signals() as stop:
        try:
            if pipe.peek():  # else it was dismissed before it began
                assignment = pickle.load(pipe)
                threading.Thread(target=stop_at_end_of_input, daemon=True).start()
                work(assignment, stop)
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, NlituneError))
            return GAVE_UP
    return 0


if __name__ == "__main__":
    sys.exit(_main())
