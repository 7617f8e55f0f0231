"""What the commands share: the two output streams and the common options."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

# Markup is off, so that brackets in a user's text are printed and not interpreted.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Config = Annotated[
    Path | None,
    typer.Option(help="Your TOML configuration. Default: $NLITUNE_CONFIG, or ./nlitune.toml."),
]
Storage = Annotated[
    str | None,
    typer.Option(help="The database's URL. Default: $NLITUNE_STORAGE, or SQLite in $NLITUNE_HOME."),
]
Studies = Annotated[
    list[str] | None,
    typer.Option("--study", help="A study's name, a glob or a group. May be repeated."),
]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to standard output. No cell is cut, and in a pipe none is folded."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = out if out.is_terminal else Console(markup=False, emoji=False, width=10_000)
    console.print(table, highlight=False, soft_wrap=False)
