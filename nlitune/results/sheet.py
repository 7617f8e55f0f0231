"""A CSV file as people and spreadsheets save it, read into cells that remember their line."""

import csv
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.csv

from nlitune.errors import NlituneError
from nlitune.spreadsheet import unguard

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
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
        if cells.str.startswith("'").any():
            cells = cells.map(unguard)
        if cells.str.isascii().all():
            return cells
        return cells.str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")

    def numbers(self, column: str, *, strict: bool = True) -> pd.Series:
        """A column of numbers, with decimal points or commas; `50%` is 0.5.

        Other text is refused, or is unknown if not `strict`.
        """
        cells = self.text[column]
        try:
            return cells.where(cells != "").astype("float64[pyarrow]").astype(float)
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


def read_sheet(path: Path, *, known: Collection[str], required: Sequence[str]) -> Sheet:
    """Read a plain, gzip or xz file. Its header is the first row with the `required` headings."""
    content = _as_utf8(path)
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    top = list(itertools.islice(lines, _TITLE_LINES))
    start, delimiter, headings = _find_header(path, top, known, required)
    text = _regular_rows(content, delimiter, len(headings)) if start == 0 else None
    if text is None:
        rows = _rows(path, itertools.chain(top[start:], lines), start, delimiter, len(headings))
        found = dict(rows)
        text = pd.DataFrame(list(found.values()), list(found), range(len(headings)), dtype=str)
    return _checked(Sheet(str(path), text.set_axis(headings, axis=1)), required)


def frame_sheet(frame: pd.DataFrame, *, known: Collection[str], required: Sequence[str]) -> Sheet:
    """A DataFrame's cells as text, so that they pass the same checks as a file's."""
    text = frame.astype(str).mask(frame.isna().to_numpy(), "").reset_index(drop=True)
    text.columns = [_heading(str(name), known) for name in frame.columns]
    return _checked(Sheet("The DataFrame", text, "row"), required)


def _checked(sheet: Sheet, required: Sequence[str]) -> Sheet:
    text = sheet.text.loc[:, sheet.text.columns != ""]
    if missing := [name for name in required if name not in text]:
        raise NlituneError(
            f"{sheet.source} has no column {', '.join(missing)}. It needs {', '.join(required)}, "
            f"and has {', '.join(text.columns[:30]) or 'none'}."
        )
    if text.columns.has_duplicates:
        twice = text.columns[text.columns.duplicated()][0]
        raise NlituneError(f'{sheet.source} has two columns named "{twice}". Remove one.')
    text = pd.DataFrame({name: column.str.strip() for name, column in text.items()})
    return Sheet(sheet.source, text, sheet.unit)


def _as_utf8(path: Path) -> bytes:
    try:
        raw = path.read_bytes()
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.decompress(raw)
        elif raw.startswith(b"\xfd7zXZ"):
            raw = lzma.decompress(raw)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise NlituneError(f"Cannot read {path}: {cause}.") from None
    wide = raw.startswith((b"\xff\xfe", b"\xfe\xff"))
    for encoding in ("utf-16",) if wide else ("utf-8", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.replace("\ufeff", "").rstrip("\x1a").encode()
    raise NlituneError(f"{path} is not a text file. Save it as CSV, in UTF-8.")


def _find_header(
    path: Path, top: list[str], known: Collection[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    """The position, delimiter and headings of the line that has the most required headings."""
    candidates = [
        (start, delimiter, [_heading(cell, known) for cell in row])
        for start, line in enumerate(top)
        for delimiter in _DELIMITERS
        for row in csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
        if line.strip()
    ]
    if not candidates:
        raise NlituneError(f"{path} is empty.")
    return max(candidates, key=lambda found: len(set(required).intersection(found[2])))


def _regular_rows(content: bytes, delimiter: str, width: int) -> pd.DataFrame | None:
    """What `_rows` gives, several times sooner, if each line is one row of the right width."""
    if b'"' in content:
        return None
    names = list(map(str, range(width)))
    try:
        text = pyarrow.csv.read_csv(
            pyarrow.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        ).to_pandas()
    except pyarrow.ArrowInvalid:
        return None
    text.index += 1
    filled = pd.DataFrame({name: column.str.strip() != "" for name, column in text.items()})
    return text[filled.any(axis=1) & (text != text.iloc[0]).any(axis=1)]


def _rows(
    path: Path, lines: Iterator[str], start: int, delimiter: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row after the header with its line. Empty rows and repeated headers are passed over."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    header, line = next(reader), start + 2
    try:
        for row in reader:
            if row != header and "".join(row).strip():
                if len(row) < width and not any(header[len(row) :]):
                    row += [""] * (width - len(row))
                if len(row) < width or any(row[width:]):
                    raise csv.Error(f"{len(row)} fields, where the header has {width}")
                yield line, row[:width]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise NlituneError(
            f"{path}, line {line}: {error}. Check its quotes and separators, or remove it."
        ) from None


def _heading(cell: str, known: Collection[str]) -> str:
    """`Test Accuracy (%)` as `test_accuracy`. A heading that we do not know keeps its case."""
    words = re.sub(r"\s+", "_", str(unguard(cell.strip())))
    plain = re.sub(r"_?\(%\)$", "", words).replace("-", "_").lower()
    return next((name for name in known if name.replace("_", "") == plain.replace("_", "")), words)


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
