"""A table as a reader sees it, on the page and in LaTeX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nlitune.analysis.points import value_text
from nlitune.analysis.schema import COLUMNS, SCHEMAS, Column
from nlitune.phrases import signed

_FORMATS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "count": str,
    "flag": lambda flag: "yes" if flag else "no",
    "percent": lambda share: signed(100 * share, 1),
    "points": lambda difference: signed(100 * difference, 1),
    "rho": lambda rho: signed(rho, 3),
    "p": lambda p: "<0.001" if p < 0.001 else f"{p:.3f}",
    "number": lambda number: signed(number, 3),
    "parameter": value_text,
}
_UNITS = {"percent": " (%)", "points": " (points)"}
_STATISTICS = ("rho", "range", "ceiling", "r2", "regret")  # shown even where they have no value
_SHOWN_IF_VARIED = ("setup", "seed")


@dataclass(frozen=True)
class DisplayTable:
    name: str
    title: str
    caption: str
    headings: list[str]
    is_text: list[bool]
    rows: list[tuple[str, ...]]
    total: int  # the number of rows before any were cut


def display(name: str, table: pd.DataFrame, *, most_rows: int | None = None) -> DisplayTable:
    """Format a table, without the columns that would say nothing."""
    shown = {}
    for key, values in table.drop(columns=list(SCHEMAS[name].unshown)).items():
        column = COLUMNS.get(key, Column("parameter", key))
        empty = (values == "").all() if column.kind == "text" else values.isna().all()
        if len(table) and empty and key not in _STATISTICS:
            continue
        if key not in _SHOWN_IF_VARIED or values.nunique() > 1:
            shown[key] = column
    if name == "setups":
        shown = {"setup": COLUMNS["setup"]} | shown
    cells = [
        [_cell(value, key, column) for value in table[key].iloc[:most_rows].tolist()]
        for key, column in shown.items()
    ]
    return DisplayTable(
        name,
        SCHEMAS[name].title,
        SCHEMAS[name].caption,
        [column.heading + _UNITS.get(column.kind, "") for column in shown.values()],
        [column.kind in ("text", "flag") for column in shown.values()],
        list(zip(*cells, strict=True)),
        len(table),
    )


def _cell(value: object, key: str, column: Column) -> str:
    if pd.isna(value):
        return "undefined" if key in _STATISTICS else "–"
    return _FORMATS[column.kind](value)
