"""One server for optuna-dashboard and our pages."""

import errno
import secrets
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from optuna.storages import RDBStorage

from nlitune.dashboard.access import guarded, is_local
from nlitune.dashboard.optuna_pages import optuna_pages
from nlitune.dashboard.pages import ROOT, pages
from nlitune.errors import NlituneError
from nlitune.results.watching import Watcher
from nlitune.storage.connecting import open_database
from nlitune.storage.database import Database

OUTAGE_SECONDS = 2  # a page should say soon that the database is away
LINGER_SECONDS = 10  # how long a client may go on sending after its answer


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64
    token: str | None = None  # which a change needs; None if it takes none

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _QuietHandler)

    @property
    def url(self) -> str:
        host = self.server_name
        if host in ("0.0.0.0", "::"):
            host = socket.gethostname()
        return f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}"

    def address(self, path: str) -> str:
        """A page's address for whoever started the server."""
        return f"{self.url}{path}?token={self.token}" if self.token else f"{self.url}{path}"

    def server_bind(self) -> None:
        # The base class looks the address up in the DNS, which can stall with no network.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = str(self.server_address[0]), self.server_address[1]
        self.setup_environ()

    def shutdown_request(self, request: Any) -> None:
        """Let the client close first: closing on an unread request resets it, answer and all."""
        with closing(request), suppress(OSError):
            request.shutdown(socket.SHUT_WR)
            request.settimeout(LINGER_SECONDS)
            deadline = time.monotonic() + LINGER_SECONDS
            while request.recv(1 << 16) and time.monotonic() < deadline:
                pass

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a closed tab is no error
            super().handle_error(request, client_address)


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """The pages poll, so a line for each request would drown everything else."""


def application(database: Database, storage: RDBStorage, config: Path | None) -> WSGIApplication:
    """Our pages under `/nlitune`. optuna-dashboard has the rest: it works only at the root."""
    watcher = Watcher(config)
    with suppress(NlituneError):  # the pages will say what is wrong
        database.read(watcher.read)  # now, so that the first page is as quick as the rest
    ours, theirs = pages(database, watcher, config), optuna_pages(database, storage, watcher)

    def route(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        is_ours = f"{environ['PATH_INFO']}/".startswith(f"{ROOT}/")
        return (ours if is_ours else theirs)(environ, start_response)

    return route


@contextmanager
def open_dashboard(
    storage: str | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    writable: bool | None = None,
    config: Path | None = None,
) -> Iterator[Server]:
    """A server that is listening; `serve_forever` makes it answer. Port 0 takes a free one."""
    with ExitStack() as stack:
        server = stack.enter_context(_listen(host, port))
        # The default database may be watched before its first study. One given by name must exist.
        database = stack.enter_context(closing(open_database(storage, create=storage is None)))
        database.patience = OUTAGE_SECONDS
        optuna_storage = database.optuna_storage(pooled=True)
        stack.callback(optuna_storage.engine.dispose)
        if is_local(host) if writable is None else writable:
            server.token = secrets.token_hex(24)
        server.set_app(guarded(application(database, optuna_storage, config), server.token))
        yield server


def _listen(host: str, port: int) -> Server:
    try:
        return Server(host, port)
    except OSError as error:
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise NlituneError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another {option}."
        ) from None
