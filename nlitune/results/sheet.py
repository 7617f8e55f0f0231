"""A table of results as people and spreadsheets save it, in cells that remember their line."""

import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

import pandas as pd

from nlitune.data.files import InputFile
from nlitune.data.tables.headers import Reading
from nlitune.data.tables.reading import read_table
from nlitune.errors import NlituneError
from nlitune.spreadsheet import unguard

logger = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_BLANKS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "–", "—")


@dataclass(frozen=True, eq=False)
class Sheet:
    """Stripped text under normalised headings. The index is each row's place in `source`."""

    source: str
    text: pd.DataFrame
    unit: str = "line"

    def refuse(self, column: str, wrong: pd.Series, problem: str) -> None:
        """Raise an error about the first cell of `column` that is `wrong`, if any is."""
        if wrong.any():
            place = wrong.idxmax()
            raise NlituneError(
                f'{self.source}, {self.unit} {place}: {column} "{self.text.at[place, column]}" '
                f"{problem}"
            )

    def names(self, column: str) -> pd.Series:
        """A column of text, in which `None` and `NA` are names like any other."""
        cells = self.text[column]
        spelt = {cell: normalize("NFC", str(unguard(cell))) for cell in cells.unique()}
        return cells.map({cell: name.replace("\xa0", " ") for cell, name in spelt.items()}).astype(
            str
        )

    def numbers(self, column: str, *, strict: bool = True) -> pd.Series:
        """A column of numbers, with decimal points or commas; `50%` is 0.5.

        Other text is refused, or is unknown if not `strict`.
        """
        cells = self.text[column]
        try:
            return cells.where(cells != "").astype(float)
        except ValueError:
            cells = cells.str.lstrip("'").str.replace("−", "-").str.replace(",", ".")
        percent = cells.str.endswith("%")
        numbers = cells.str.removesuffix("%").map(_number).astype(float)
        if strict:
            self.refuse(column, numbers.isna() & ~self.blank(column), "is not a number.")
        return numbers.mask(percent, (numbers / 100).round(15))

    def blank(self, column: str) -> pd.Series:
        """Which cells of a column of numbers or flags say that the value is unknown."""
        return self.text[column].str.lower().isin(_BLANKS)


def read_sheet(source: Source, known: Collection[str], required: Sequence[str]) -> Sheet:
    """A file's or a DataFrame's cells as text. `known` headings may be spelt in other ways."""
    is_frame = isinstance(source, pd.DataFrame)
    file = InputFile(Path("The DataFrame" if is_frame else source))
    reading = _SheetReading(
        file, unit="row" if is_frame else "line", known=known, required=required
    )
    if is_frame:
        cells = source.iloc[:, reading.adopt(list(map(str, source)), 0)].reset_index(drop=True)
    else:
        rows = dict(read_table(reading))
        cells = pd.DataFrame(list(rows.values()), list(rows), reading.headings, dtype=object)
    for warning in reading.warnings:
        logger.warning("%s", warning)
    text = cells.astype(str).mask(cells.isna().to_numpy(), "").set_axis(reading.headings, axis=1)
    stripped = {name: column.str.strip() for name, column in text.items()}
    return Sheet(str(file), pd.DataFrame(stripped), reading.unit)


@dataclass
class _SheetReading(Reading):
    """The header is the row with the most `required` headings. Every named column is taken."""

    known: Collection[str] = ()
    required: Sequence[str] = ()
    headings: Sequence[str] = ()

    def score(self, names: Sequence[str]) -> int:
        return len({heading(name, self.required) for name in names} & {*self.required})

    def adopt(self, names: Sequence[str], place: int) -> list[int]:
        positions = [at for at, name in enumerate(names) if name.strip()]
        found = self.headings = [heading(names[at], self.known) for at in positions]
        if missing := [name for name in self.required if name not in found]:
            raise NlituneError(
                f"{self.file} has no column {', '.join(missing)}. It needs "
                f"{', '.join(self.required)}, and has {', '.join(found[:30]) or 'none'}."
            )
        if twice := next((name for name in found if found.count(name) > 1), None):
            raise NlituneError(f'{self.file} has two columns named "{twice}". Remove one.')
        self.least = positions[-1] + 1
        return positions


def heading(cell: str, known: Collection[str]) -> str:
    """`Test Accuracy (%)` as `test_accuracy`. A heading that we do not know keeps its case."""
    words = re.sub(r"\s+", "_", str(unguard(cell.strip())))
    plain = re.sub(r"\(%\)$|[-_]", "", words).lower()
    return next((name for name in known if name.replace("_", "") == plain), words)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
