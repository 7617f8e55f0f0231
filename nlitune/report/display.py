"""A table as a reader sees it, on the page and in LaTeX."""

import base64
import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nlitune.analysis.points import value_text
from nlitune.evaluation.display import Table, p_value, points
from nlitune.evaluation.latex import latex_table
from nlitune.phrases import epoch, signed
from nlitune.report.schema import COLUMNS, SCHEMAS, Column
from nlitune.spreadsheet import write_csv

_FORMATS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "count": epoch,
    "flag": lambda flag: "yes" if flag else "no",
    "percent": points,
    "points": points,
    "rho": lambda rho: signed(rho, 3),
    "p": p_value,
    "number": lambda number: signed(number, 3),
    "parameter": value_text,
}
_UNITS = {"percent": " (%)", "points": " (points)"}
_STATISTICS = ("rho", "range", "ceiling", "r2", "regret")  # shown even where they have no value
_SHOWN_IF_VARIED = ("setup", "seed")


@dataclass(frozen=True)
class Shown:
    """A table on the page, open or folded, with the files that it downloads as."""

    name: str
    table: Table
    open: bool
    files: dict[str, str]

    @classmethod
    def of(cls, name: str, table: Table, rows: pd.DataFrame, *, open: bool) -> "Shown":
        write_csv(rows, text := io.StringIO())
        return cls(name, table, open, {"csv": text.getvalue(), "tex": latex_table(table)})

    def packed(self, kind: str) -> str:
        """A file as the page holds it."""
        return base64.b64encode(zlib.compress(self.files[kind].encode(), 3)).decode()


def display(name: str, table: pd.DataFrame) -> Table:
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
    cells = [_cells(table[key], key, column) for key, column in shown.items()]
    return Table(
        SCHEMAS[name].title,
        SCHEMAS[name].caption,
        [
            SCHEMAS[name].headings.get(key, column.heading) + _UNITS.get(column.kind, "")
            for key, column in shown.items()
        ],
        list(zip(*cells, strict=True)),
        [at for at, column in enumerate(shown.values()) if column.kind in ("text", "flag")],
    )


def _cells(values: pd.Series, key: str, column: Column) -> list[str]:
    form, unknown = _FORMATS[column.kind], "undefined" if key in _STATISTICS else "–"
    cells = zip(values.tolist(), values.isna().tolist(), strict=True)
    return [unknown if is_unknown else form(value) for value, is_unknown in cells]
