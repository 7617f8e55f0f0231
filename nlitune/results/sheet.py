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
_TRUTHS = dict.fromkeys(("true", "yes", "1", "1.0"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "0", "0.0"), False)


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
            cell = f'{column} "{self.text.at[place, column]}"'
            raise NlituneError(f"{self.source}, {self.unit} {place}: {cell} {problem}")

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
            self.refuse(column, numbers.isna() & ~self._blank(column), "is not a number.")
        return numbers.mask(percent, (numbers / 100).round(15))

    def whole_numbers(self, column: str) -> pd.Series:
        self._refuse_grouped_digits(column)
        numbers = self.numbers(column)
        broken = numbers.notna() & ~((numbers % 1 == 0) & (numbers.abs() < 2**63))
        self.refuse(column, broken, "is not a whole number.")
        return numbers.astype("Int64")

    def epochs(self, column: str) -> pd.Series:
        numbers = self.numbers(column)
        return numbers if (numbers % 1 > 0).any() else self.whole_numbers(column)

    def fractions(self, column: str) -> pd.Series:
        """A score from 0 to 1. A column whose plain numbers are all above 1 is of percentages."""
        numbers = self.numbers(column)
        plain = ~self.text[column].str.endswith("%")
        if (above := plain & (numbers > 1)).any():
            is_mixed = (plain & (numbers > 0) & (numbers <= 1)).any()
            problem = "is above 1, where other rows are fractions. Use one scale."
            self.refuse(column, above & is_mixed, problem)
            logger.info("%s: %s is read as percentages.", self.source, column)
            numbers = numbers.mask(plain, (numbers / 100).round(15))
        self.refuse(column, (numbers < 0) | (numbers > 1), "is not between 0 and 1, or 0 and 100%.")
        return numbers

    def flags(self, column: str) -> pd.Series:
        flags = self.text[column].str.lower().map(_TRUTHS)
        self.refuse(column, flags.isna() & ~self._blank(column), "is not True or False.")
        return flags.astype("boolean")

    def values(self, column: str) -> pd.Series:
        """A parameter's values: numbers and truth values where they read so, else text."""
        if column == "hidden_size":
            return self.whole_numbers(column)  # which also refuses 1.024 for 1024
        self._refuse_grouped_digits(column)
        numbers = self.numbers(column, strict=column == "learning_rate")
        if column != "learning_rate" and self.text[column].str.fullmatch("[0-9]{0,15}").all():
            return numbers.astype("Int64")
        if column == "learning_rate" or (numbers.notna() | (self.text[column] == "")).all():
            return numbers
        text = self.names(column)
        truths = text.str.lower().map({"true": True, "false": False})
        values = text.astype(object).mask(truths.notna(), truths).mask(numbers.notna(), numbers)
        return values.mask(text == "", None)

    def _refuse_grouped_digits(self, column: str) -> None:
        grouped = self.text[column].str.fullmatch(r"[1-9]\d{0,2},\d{3}")
        self.refuse(column, grouped, "could be thousands or a decimal. Write it without the comma.")

    def _blank(self, column: str) -> pd.Series:
        """Which cells of a column of numbers or flags say that the value is unknown."""
        return self.text[column].str.lower().isin(_BLANKS)


def read_sheet(source: Source, known: Collection[str], required: Sequence[str]) -> Sheet:
    """A file's or a DataFrame's cells as text. `known` headings may be spelt in other ways."""
    path = "The DataFrame" if isinstance(source, pd.DataFrame) else source
    reading = _SheetReading(InputFile(Path(path)), known=known, required=required)
    if isinstance(source, pd.DataFrame):
        reading.unit = "row"
        cells = source.iloc[:, reading.adopt(list(map(str, source)), 0)].reset_index(drop=True)
    else:
        rows = dict(read_table(reading, text_formats={}))
        cells = pd.DataFrame(list(rows.values()), list(rows), reading.headings, dtype=object)
    reading.log_warnings()
    text = cells.astype(str).mask(cells.isna().to_numpy(), "").set_axis(reading.headings, axis=1)
    stripped = {name: column.str.strip() for name, column in text.items()}
    return Sheet(str(reading.file), pd.DataFrame(stripped), reading.unit)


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
