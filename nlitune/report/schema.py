"""The tables and their columns, as `tables.toml` and `columns.toml` give them."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from nlitune.metrics import BY_COLUMN, METRICS
from nlitune.specs.axes import by_thesis_order
from nlitune.specs.spec import Table

_TYPES = {"count": "Int64", "flag": "boolean"}


@dataclass(frozen=True)
class Column:
    kind: str
    heading: str

    def typed(self, values: np.ndarray) -> pd.Series | ExtensionArray | np.ndarray:
        if self.kind == "text":
            return pd.Series(np.where(pd.isna(values), "", values), dtype=object)
        numbers = np.where(pd.isna(values), np.nan, values).astype(float)
        is_whole = self.kind in _TYPES and not (numbers % 1 > 0).any()  # epochs may be thirds
        return pd.array(numbers, _TYPES[self.kind]) if is_whole else numbers


@dataclass(frozen=True)
class Schema:
    title: str
    caption: str
    columns: Sequence[str]
    unshown: Sequence[str] = ()
    open: bool = False
    headings: Mapping[str, str] = field(default_factory=dict)  # where the usual would mislead

    def expanded(self, *names: str) -> Iterator[str]:
        """The columns that names stand for: for `dev_*`, each dev score that is not listed."""
        for name in names:
            columns = dict.fromkeys(name.replace("dev_*", score) for score in BY_COLUMN)
            yield from (key for key in columns if key == name or key not in self.columns)

    def conform(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`rows` with exactly this table's columns and their types, even if there are none."""
        table = {}
        for name in self.expanded(*self.columns, "setup"):
            values = rows[name].to_numpy(object) if name in rows else np.full(len(rows), None)
            if name == "values":
                parameters = pd.DataFrame(list(values))
                for key in sorted(parameters, key=by_thesis_order):
                    table[f"parameter_{key}" if key in COLUMNS else key] = parameters[key]
            else:
                table[name] = COLUMNS[name].typed(values)
        return pd.DataFrame(table)


def objective_words(metrics: Iterable[str]) -> dict[str, str]:
    """What `{score}` and `{best}` stand for in a caption about trials with these objectives."""
    if len(names := set(metrics)) != 1:
        return {"score": "dev score", "best": "best dev score"}
    metric = METRICS[names.pop()]
    return {"score": metric.title, "best": f"{metric.superlative} {metric.title}"}


def read_toml(name: str) -> Table:
    return tomllib.loads(resources.files("nlitune.report").joinpath(name).read_text("utf-8"))


SCHEMAS = {name: Schema(**table) for name, table in read_toml("tables.toml").items()}
_COLUMNS = read_toml("columns.toml")
COLUMNS = {
    name: Column(kind, _COLUMNS["headings"].get(name, name.replace("_", " ").capitalize()))
    for kind, names in _COLUMNS["kinds"].items()
    for name in names.split()
}
COLUMNS |= {
    prefix + column: Column("percent" if "%" in metric.form else "score", f"{whose} {metric.noun}")
    for column, metric in BY_COLUMN.items()
    for prefix, whose in (("", "Dev"), ("grid_", "Grid's dev"))
}
