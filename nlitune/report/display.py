"""A table as a reader sees it, on the page and in LaTeX."""

import base64
import io
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nlitune.analysis.points import value_text
from nlitune.evaluation.display import p_value, points
from nlitune.latex import Layout
from nlitune.metrics import BY_COLUMN, METRICS
from nlitune.phrases import epoch, signed
from nlitune.report.schema import COLUMNS, SCHEMAS, Column, objective_words
from nlitune.spreadsheet import write_csv
from nlitune.table import Table

_FORMATS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "count": epoch,
    "flag": lambda flag: "yes" if flag else "no",
    "percent": points,
    "points": points,
    "rho": signed,
    "ratio": lambda ratio: signed(ratio, 1),
    "p": p_value,
    "number": lambda number: signed(number, 3),
    "parameter": value_text,
}
_UNITS = {"percent": " (%)", "points": " (points)"}
_STATISTICS = ("rho", "range", "ceiling", "r2", "regret")  # shown even where they have no value
_SHOWN_IF_VARIED = ("setup", "seed", "metric")
_NAMING = ("dataset_b", "target", "model", "embedding", "seed", "strategy", "rival", "max_epochs")


@dataclass(frozen=True)
class PageTable:
    """A table on the page, open or folded, with the unrounded rows that it downloads as."""

    name: str
    table: Table
    open: bool
    rows: pd.DataFrame

    def file(self, kind: str) -> str | None:
        if kind == "csv":
            write_csv(self.rows, text := io.StringIO())
            return text.getvalue()
        return self.table.to_latex() if kind == "tex" else None

    def packed(self, kind: str) -> str:
        """A file as the page holds it."""
        return base64.b64encode(zlib.compress((self.file(kind) or "").encode(), 3)).decode()


def page_table(name: str, table: pd.DataFrame, metrics: Collection[str]) -> PageTable:
    """Format a table of trials with these objectives, without the columns that say nothing."""
    schema, shown = SCHEMAS[name], {}
    idle = tuple(set(BY_COLUMN) - {METRICS[metric].column for metric in metrics})
    scores = schema.expanded("dev_*", "grid_dev_*")
    unshown = [*schema.expanded(*schema.unshown), *(key for key in scores if key.endswith(idle))]
    for key, values in table.drop(columns=unshown, errors="ignore").items():
        column = COLUMNS.get(key, Column("parameter", key))
        empty = (values == "").all() if column.kind == "text" else values.isna().all()
        if len(table) and empty and key not in _STATISTICS:
            continue
        if key not in _SHOWN_IF_VARIED or values.nunique() > 1:
            shown[key] = column
    if name == "setups":
        shown = {"setup": COLUMNS["setup"]} | shown
    cells = [_cells(table[key], key, column) for key, column in shown.items()]
    headings = [
        schema.headings.get(k, c.heading) + _UNITS.get(c.kind, "") for k, c in shown.items()
    ]
    words = [at for at, column in enumerate(shown.values()) if column.kind in ("text", "flag")]
    caption = schema.caption.format_map(objective_words(metrics))
    rows = list(zip(*cells, strict=True))
    formatted = Table(schema.title, caption, headings, rows, words, _layout(list(shown)))
    return PageTable(name, formatted, schema.open, table)


def _layout(columns: list[str]) -> Layout:
    keys = [at for at, key in enumerate(columns) if at == 0 or key in _NAMING]
    return Layout(keys=keys, group=len(columns) - 1 if "setup" in columns[1:] else None)


def _cells(values: pd.Series, key: str, column: Column) -> list[str]:
    is_score = column.kind == "score"
    form = BY_COLUMN[key.removeprefix("grid_")].text if is_score else _FORMATS[column.kind]
    unknown = "undefined" if key in _STATISTICS else "–"
    cells = zip(values.tolist(), values.isna().tolist(), strict=True)
    return [unknown if is_unknown else form(value) for value, is_unknown in cells]
