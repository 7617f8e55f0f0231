"""Real worker processes and a real PostgreSQL server, for the tests and the soak run."""

import multiprocessing
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
import psycopg
from sqlalchemy import make_url

SCRIPT = Path(__file__).parents[1] / "storage" / "postgres.sh"
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

# Each process is forked from one that has done the imports, which take seconds.
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(
    [
        "torch._dynamo",
        "nltk",
        "psycopg",
        "nlitune.cli",
        "nlitune.workers.worker",
        "nlitune.api",
        "tests.shortcuts",
    ]
)


def _run_command(arguments, environment, folder, log):
    from nlitune.cli import main

    # A shell starts a background job with Ctrl-C ignored, and its children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    with Path(log).open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["nlitune", *arguments]
    main()


class Command:
    """`nlitune ARGUMENTS` in a process of its own, with both output streams in a file."""

    def __init__(self, *arguments, **environment):
        self._log = Path(f"{uuid.uuid4().hex}.log").absolute()
        self.process = forks.Process(
            target=_run_command,
            args=(list(map(str, arguments)), os.environ | environment, Path.cwd(), self._log),
        )
        self.process.start()

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def send(self, number):
        os.kill(self.process.pid, number)

    def pause(self, storage):
        """Between two transactions, since SQLite cannot take a lock back from a paused process."""
        with ExitStack() as stack:
            if storage.startswith("sqlite"):
                connection = sqlite3.connect(storage.removeprefix("sqlite:///"), timeout=60)
                stack.enter_context(closing(connection)).execute("BEGIN EXCLUSIVE")
            self.send(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)

    def wait(self, seconds=180):
        self.process.join(seconds)
        assert self.process.exitcode is not None, f"still running:\n{self.output}"
        return self.process.exitcode

    def succeeds(self):
        assert self.wait() == 0, self.output
        assert "Traceback" not in self.output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, folder):
        self._environment = os.environ | {"PORT": str(free_port())}
        self._environment.pop("LISTEN", None)
        self._folder = folder
        self.url = self.control("start")

    @staticmethod
    def is_installed():
        return shutil.which("pg_ctl") or any(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))

    @property
    def process(self):
        return psutil.Process(int(Path(self._folder, "data/postmaster.pid").read_text().split()[0]))

    def control(self, verb):
        command = [SCRIPT, verb, self._folder]
        return subprocess.check_output(command, env=self._environment, text=True).strip()

    def skip_flushing(self):
        """For tests, which never cut the power. A benchmark must pay for the disk."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET fsync = off")
            connection.execute("SELECT pg_reload_conf()")

    def new_database(self, copy_of=None):
        name = f"test_{uuid.uuid4().hex}"
        template = make_url(copy_of).database if copy_of else "template1"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"{self.url.rpartition('/')[0]}/{name}"


@contextmanager
def postgres_server():
    # Not under pytest's folder, which the server's own user may not enter.
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        try:
            yield server
        finally:
            server.control("stop")


@contextmanager
def pgbouncer(database_url):
    """The database's URL through a pooler that shares four sessions out by transaction."""
    url, port = make_url(database_url), free_port()
    Path("users.txt").write_text(f'"{url.username}" "{url.password}"\n')
    Path("pgbouncer.ini").write_text(
        f"[databases]\n{url.database} = host={url.host} port={url.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users.txt\n"
        "pool_mode = transaction\ndefault_pool_size = 4\n"
    )
    as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
    with subprocess.Popen([PGBOUNCER, "--quiet", *as_user, "pgbouncer.ini"]) as pooler:
        try:
            wait_until(lambda: psutil.Process(pooler.pid).net_connections(), 30)
            yield url.set(port=port).render_as_string(hide_password=False)
        finally:
            pooler.kill()
