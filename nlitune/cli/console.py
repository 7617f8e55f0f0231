"""What the commands share: the two output streams and the common options."""

import io
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nlitune.phrases import printable
from nlitune.table import terminal_table, unfolded_lines

if TYPE_CHECKING:
    import pandas as pd


class _PlainConsole(Console):
    """Prints a user's text as text. Neither its brackets nor its escape codes are obeyed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)


out = _PlainConsole(soft_wrap=True)
err = _PlainConsole(soft_wrap=True, stderr=True)

Config = Annotated[
    Path | None,
    typer.Option(help="Your TOML configuration. Default: $NLITUNE_CONFIG, or ./nlitune.toml."),
]
Storage = Annotated[
    str | None,
    typer.Option(help="The database's URL. Default: $NLITUNE_STORAGE, or SQLite in $NLITUNE_HOME."),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Studies = Annotated[
    list[str] | None,
    typer.Option("--study", help="A study's name, a glob or a group. May be repeated."),
]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def set_output_encoding() -> None:
    """Write UTF-8 to files and pipes, whatever the locale. A terminal keeps its own encoding, and
    gets an escape such as \\ud55c for a letter that it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def number_or_word(text: str) -> Any:
    """An option that takes either, such as a column or a count of rows."""
    return int(text) if text.isdecimal() else text


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Rows of plain Python values, with None for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table to standard output. No cell is cut, and in a pipe none is folded."""
    if out.is_terminal:
        out.print(terminal_table(headings, rows), soft_wrap=False)
    else:
        print(*unfolded_lines(headings, rows), sep="\n", file=out.file)


def print_named_rows(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table that starts each row with a name to copy, which is never folded.

    Where the terminal is too narrow, each name stands on a line above the rest of its row.
    """
    rows = list(rows)
    if not out.is_terminal or max(map(cell_len, unfolded_lines(headings, rows))) <= out.width:
        print_table(headings, rows)
        return
    rest = unfolded_lines(headings[1:], [row[1:] for row in rows])
    for name, line in zip(["", "", *(str(row[0]) for row in rows)], rest, strict=True):
        if name:
            out.print(printable(name), style="bold")
        out.print(f"  {line}")
