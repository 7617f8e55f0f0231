"""The tables and their columns, as `tables.toml` and `columns.toml` give them."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import pandas as pd

from nlitune.analysis.points import by_thesis_order
from nlitune.catalog.spec import Table

_TYPES = {"count": "Int64", "flag": "boolean"}


@dataclass(frozen=True)
class Column:
    kind: str
    heading: str

    def typed(self, values: pd.Series) -> pd.Series:
        if self.kind == "text":
            return values.astype(object).fillna("").astype(str)
        return values.astype("Float64").astype(float).astype(_TYPES.get(self.kind, float))


@dataclass(frozen=True)
class Schema:
    title: str
    caption: str
    columns: Sequence[str]
    unshown: Sequence[str] = ()

    def conform(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` with exactly this table's columns and their types, even if there are none."""
        rows = rows.reset_index(drop=True)
        table = {}
        for name in (*self.columns, "setup"):
            values = rows[name] if name in rows else pd.Series(None, rows.index, dtype=object)
            if name == "values":
                parameters = pd.DataFrame(list(values), index=rows.index)
                for key in sorted(parameters, key=by_thesis_order):
                    table[f"parameter_{key}" if key in COLUMNS else key] = parameters[key]
            else:
                table[name] = COLUMNS[name].typed(values)
        return pd.DataFrame(table)


def _read(name: str) -> Table:
    return tomllib.loads(resources.files("nlitune.analysis").joinpath(name).read_text("utf-8"))


SCHEMAS = {name: Schema(**table) for name, table in _read("tables.toml").items()}
COLUMNS = {
    name: Column(kind, heading)
    for kind, headings in _read("columns.toml").items()
    for name, heading in headings.items()
}
