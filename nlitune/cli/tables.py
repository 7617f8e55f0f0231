"""How `confirm`, `evaluate` and `compare` print."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nlitune.cli.console import out, print_table

if TYPE_CHECKING:
    from nlitune.evaluation.display import Tabulated


class Style(StrEnum):
    TABLE = "table"
    JSON = "json"
    LATEX = "latex"


Format = Annotated[Style, Option("--format", help="json is unrounded; latex needs booktabs.")]


def print_result(result: "Tabulated", style: Style) -> None:
    if style is Style.JSON:
        print(json.dumps(result.to_dict(), indent=2, ensure_ascii=False, allow_nan=False))
    elif style is Style.LATEX:
        print(result.to_latex(), end="")
    else:
        for number, table in enumerate(result.tables()):
            out.print("\n" * bool(number) + table.title, style="bold")
            print_table(table.headings, table.rows)
            out.print(table.caption, style="dim")
