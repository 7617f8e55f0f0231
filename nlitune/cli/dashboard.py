"""`nlitune dashboard`."""

import logging
from contextlib import suppress
from typing import Annotated

import typer

from nlitune.cli import console

logger = logging.getLogger(__name__)


def dashboard(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = 8080,
    writable: Annotated[
        bool | None,
        typer.Option(
            "--allow-writes/--read-only",
            help="May those who have the printed token edit, rename and delete studies? "
            "Default: on localhost only.",
            show_default=False,
        ),
    ] = None,
    config: console.Config = None,
    storage: console.Storage = None,
) -> None:
    """Serve the live page and the report at /nlitune, and optuna-dashboard beside them."""
    from nlitune.dashboard.access import is_local
    from nlitune.dashboard.pages import ROOT
    from nlitune.dashboard.server import open_dashboard
    from nlitune.specs.loading import load_catalog

    # A study holds its own settings, but a mistyped --config should not pass in silence.
    load_catalog(config)
    with (
        suppress(KeyboardInterrupt),
        open_dashboard(storage, host=host, port=port, writable=writable, config=config) as server,
    ):
        if not is_local(host):
            logger.warning("Nothing is encrypted, and whoever can reach %s can read studies.", host)
        console.out.print(f"Studies and report: {server.address(ROOT)}")
        console.out.print(f"Optuna dashboard:   {server.address('/')}")
        logger.info("Press Ctrl-C to stop.")
        server.serve_forever()
