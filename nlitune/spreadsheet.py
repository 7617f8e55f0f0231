"""CSV files in which a user's text stays text when a spreadsheet opens them."""

import os
import re
from typing import IO

import pandas as pd

# A cell that starts like a formula gets an apostrophe. So does one that already has apostrophes
# before such a start, which makes the guard reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guard(cell: object) -> object:
    """A cell as it is written."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard(cell: object) -> object:
    """The inverse of `guard`."""
    if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell


def write_csv(table: pd.DataFrame, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write a table without its index. A path that ends in `.gz` or `.xz` is compressed."""
    guarded = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        guarded[column] = table[column].astype(object).map(guard)
    guarded.rename(columns=guard).to_csv(target, index=False, lineterminator="\n")
