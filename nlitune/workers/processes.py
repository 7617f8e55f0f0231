"""Workers on this machine, each a process of its own.

A worker reads its assignment from standard input, and stops when that closes: on request, or
because its parent has died. It logs to standard error, which the parent passes on. After a fault of
its engine or device, its last line there is the fault, and its successor takes the next rung.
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

import psutil
from pydantic import TypeAdapter

from nlitune.errors import NlituneError
from nlitune.storage.database import Database
from nlitune.storage.leases import KILLED, LEFT, depart, renew
from nlitune.training.faults import LAST_RUNG, Fault, Faulted, describe_exit
from nlitune.workers.claims import acquit
from nlitune.workers.stopping import Interrupted, Stop, stop_on_signals
from nlitune.workers.worker import Assignment, work

logger = logging.getLogger("nlitune.workers.processes")

START_UP_SECONDS = 120
MOST_REPLACEMENTS = 100
GAVE_UP = 70
"""A worker's exit status after an error that it has reported. Any other but 0 means that it was
killed: Windows has no negative status for that."""
KILLS = (-9, -15)
"""SIGKILL and SIGTERM come from outside, whereas any other death is a crash."""

_FAULT = TypeAdapter(Fault)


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
        self._prefix = f"worker {number}: " * (assignment.options.workers > 1)
        self._reported: Fault | None = None
        self.error: str | None = None  # of a lone worker, which the parent raises as its own
        self._relay = threading.Thread(target=self._pass_on_messages, daemon=True)
        self._relay.start()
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

    def fault(self) -> Fault | None:
        """Once it has ended: the fault that it reported, or a crash, taken for its top rung's."""
        self._relay.join(timeout=5)
        status, rung = self.process.returncode, self.assignment.top_rung
        if self._reported or status in (0, GAVE_UP, *KILLS) or rung == LAST_RUNG:
            return self._reported
        return Fault(rung, describe_exit(status))

    def _pass_on_messages(self) -> None:
        assert self.process.stderr
        with self.process.stderr as stream:
            for raw in stream:
                line = raw.decode(errors="replace").rstrip()
                level, tab, message = line.partition("\t")
                if level == "fault":
                    self._reported = _FAULT.validate_json(message)
                elif level == str(logging.ERROR) and not self._prefix:
                    self.error = message
                elif tab and level.isdecimal():
                    logger.log(int(level), "%s%s", self._prefix, message)
                elif line:  # a traceback, or a library's warning
                    logger.warning("%s%s", self._prefix, line)


def run_workers(database: Database, assignments: Sequence[Assignment], stop: Stop) -> None:
    """Start a process for each assignment, replace any that is killed, and wait for them all."""
    children: list[_Child] = []

    def kill_all() -> None:
        for child in children:
            child.kill()
        for child in children:
            _free_cells(database, child, stop)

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
                if successor := _see_off(database, child, stop, replacements < MOST_REPLACEMENTS):
                    replacements += 1
                    children.append(_Child(database, successor, child.number))
                    children[-1].begin()
    except Exception:
        for child in children:
            child.dismiss()
        raise
    except BaseException:  # a second signal
        kill_all()
        raise


def _see_off(database: Database, child: _Child, stop: Stop, may_replace: bool) -> Assignment | None:
    """Free the cells of a child that has ended. Returns its successor's work, if it needs one."""
    given, fault, status = child.assignment, child.fault(), child.process.returncode
    if fault:
        with suppress(NlituneError):
            database.write(acquit, given.studies, given.me.id)
    _free_cells(database, child, stop)
    if stop.signal or not may_replace:
        return None
    if fault:
        return given.after(fault)
    if status == GAVE_UP and child.error:
        raise NlituneError(child.error)
    if status in (0, GAVE_UP):
        return None
    cause = f"Signal {-status} killed" if status < 0 else f"Exit status {status} ended"
    logger.warning("%s worker %d; replacing it.", cause, child.number)
    return given


def _free_cells(database: Database, child: _Child, stop: Stop) -> None:
    child.dismiss()
    with suppress(NlituneError):  # the others need not wait for its lease to run out
        database.write(depart, child.assignment.me.id, LEFT if stop.signal else KILLED)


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
        except Faulted as faulted:
            report = _FAULT.dump_json(faulted.fault).decode()
            print(f"\nfault\t{report}", file=sys.stderr, flush=True)
            os._exit(GAVE_UP)  # after a CUDA error, a destructor can abort
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, NlituneError))
            return GAVE_UP
    return 0


if __name__ == "__main__":
    sys.exit(_main())
