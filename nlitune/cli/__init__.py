"""The command line: parse, call the library, print."""

import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from nlitune.cli import (
    analyze,
    compare,
    confirm,
    dashboard,
    data,
    demo,
    evaluate,
    export,
    housekeeping,
    listing,
    optimize,
    predict,
    status,
    trials,
    tune,
)
from nlitune.cli.console import err, out, set_output_encoding
from nlitune.errors import NlituneError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(tune.tune)
app.command()(optimize.optimize)
app.command("list")(listing.list_catalog)
app.command()(status.status)
app.command()(trials.trials)
app.command()(analyze.analyze)
app.command()(confirm.confirm)
app.command()(compare.compare)
app.command()(dashboard.dashboard)
app.command()(export.export)
app.command()(export.retrain)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(housekeeping.delete)
app.command()(housekeeping.clean)
app.command()(housekeeping.merge)
app.command()(demo.demo)
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        out.print(f"nlitune {version('nlitune')}")
        raise typer.Exit


@app.callback()
def _top(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Tune NLI models with Optuna, and learn whether the best settings transfer."""


class _Notes(logging.Handler):
    """Prints the library's messages to standard error, above any live display."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            err.print(record.getMessage())
        else:
            err.print(f"{record.levelname.capitalize()}: {record.getMessage()}", style="yellow")


def main() -> None:
    """Run a command. A user's mistake ends it with one message and status 1."""
    set_output_encoding()
    # By default torch's idle threads spin for milliseconds, which makes small models tens of
    # times slower whenever another process wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    logger = logging.getLogger("nlitune")
    handler, level = _Notes(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="nlitune")
    except (NlituneError, OSError) as error:
        err.print(f"Error: {error}", style="red")
        sys.exit(1)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
