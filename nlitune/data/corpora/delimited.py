"""CSV and TSV, with quotes that are either syntax or plain text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from nlitune.data import limits
from nlitune.data.corpora.headers import TITLE_ROWS, Header, find_header, is_blank, rows_below
from nlitune.data.corpora.reading import Reading, Row

_FORMATS = {"\t": "tsv", ",": "csv", ";": "csv (semicolons)", "|": "csv (bars)"}

Records = Iterator[tuple[int, list[str]]]


class _RowError(Exception):
    def __init__(self, place: int, problem: str) -> None:
        self.place, self.problem = place, problem


@dataclass(frozen=True)
class _Table:
    """The lines of a file, once its delimiter and header are known."""

    lines: list[str]
    delimiter: str
    header: Header
    least: int  # a row may lack the cells after the last one that is needed
    usual: int  # the cells in most rows, which may all end in a delimiter
    label: int | None

    def quoted(self) -> Records:
        """The rows, where a quote opens a cell that may hold delimiters and line ends."""
        start = self.header.place
        reader = csv.reader(
            self._padding_trimmed(), delimiter=self.delimiter, strict=True, skipinitialspace=True
        )
        place = start + 1
        try:
            for cells in reader:
                yield self._checked(place, cells)
                place = start + reader.line_num + 1
        except csv.Error:
            raise _RowError(
                place, 'a quote does not close its cell. Quote the cell and double the " inside.'
            ) from None

    def literal(self) -> Records:
        """The rows, where a quote is a character like any other."""
        for place, line in enumerate(self.lines[self.header.place :], self.header.place + 1):
            yield self._checked(place, line.rstrip("\r\n").split(self.delimiter))

    def literal_rows_have_labels(self) -> bool:
        return self.label is not None and all(
            re.fullmatch(r"[\w-]+ *", cells[self.label])
            for _, cells in self.literal()
            if len(cells) > self.label
        )

    def _padding_trimmed(self) -> Iterator[str]:
        # Spaces after a closing quote at the end of a line are no reason to refuse a file.
        for line in self.lines[self.header.place :]:
            is_padded = line.rstrip("\r\n").endswith(" ") and line.count('"') % 2 == 0
            yield re.sub(r'(?<=[^"]") +(?=[\r\n]*$)', "", line) if is_padded else line

    def _checked(self, place: int, cells: list[str]) -> tuple[int, list[str]]:
        names = self.header.names
        if len(cells) > len(names):
            named = max(at for at, name in enumerate(names) if name) + 1
            # A shift also pushes a value into a last column that is usually blank.
            spare = named > self.least and len(cells) > self.usual
            if not is_blank(cells[named - spare :]):
                raise _RowError(
                    place,
                    f"{len(cells)} cells where the header has {len(names)}, so the columns are "
                    f"shifted. Put quotes round a sentence that holds {self.delimiter!r}.",
                )
        elif len(cells) < self.least and not is_blank(cells):
            cut = place == len(self.lines) and not self.lines[-1].endswith(("\n", "\r"))
            raise _RowError(
                place,
                f"{len(cells)} of the {len(names)} cells that the header has. "
                + ("The file looks truncated." if cut else "Complete or remove the line."),
            )
        return place, cells


def read_delimited(lines: list[str], reading: Reading) -> Iterator[Row]:
    """The rows of a table whose delimiter is whichever one makes a header appear."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_LENGTH))
    if lines[-1].strip() == "\x1a":  # the end-of-file mark of DOS
        lines[-1] = "\n"
    if re.fullmatch(r'"?sep=."?', lines[0].strip()):  # Excel's hint
        lines[0] = "\n"
    headers = {mark: find_header(_top(lines, mark), reading) for mark in _FORMATS}
    delimiter = max(headers, key=lambda mark: (headers[mark].score[0], _fit(lines, mark)))
    header = headers[delimiter]
    reading.format = _FORMATS[delimiter]
    found = reading.adopt(header.names, max(header.place, 1))
    needed = found if reading.needs_labels else ("premise", "hypothesis")
    least = max(found[role] for role in needed if role not in ("votes", "group")) + 1
    table = _Table(lines, delimiter, header, least, _fit(lines, delimiter)[1], found.get("label"))
    try:
        yield from rows_below(header, _top(lines[: header.place], delimiter), reading)
        yield from rows_below(header, _watched(_choose(table), table, reading), reading)
    except _RowError as fault:
        raise reading.error(fault.place, fault.problem) from None


def _top(lines: list[str], delimiter: str) -> Records:
    for place, line in enumerate(lines[:TITLE_ROWS], 1):
        yield place, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _fit(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many of the first lines share a width above 1, and that width."""
    widths = [len(cells) for _, cells in _top(lines, delimiter) if len(cells) > 1]
    return Counter(widths).most_common(1)[0][::-1] if widths else (0, 0)


def _choose(table: _Table) -> Records:
    """The reading of quotes under which the file is a sound table."""
    if not any('"' in line for line in table.lines):
        return table.literal()
    quoted, literal = _shape(table.quoted()), _shape(table.literal())
    is_tsv = table.delimiter == "\t"
    if isinstance(literal, _RowError):
        further = isinstance(quoted, _RowError) and is_tsv and literal.place > quoted.place
        return table.literal() if further else table.quoted()
    if not is_tsv and set(literal) - {len(table.header.names)}:
        return table.quoted()  # commas are too common in text to go unquoted
    if isinstance(quoted, _RowError):
        return table.literal()
    if quoted != literal:
        # Either one stray quote closes another and swallows the rows between them, or a cell's
        # lines only happen to look like rows. Real rows have labels.
        are_rows = is_tsv or table.literal_rows_have_labels()
        return table.literal() if are_rows else table.quoted()
    # A writer of TSV that quotes does so everywhere, or else doubles the quotes inside a cell.
    body = [line for line in table.lines[table.header.place :] if line.strip()]
    is_syntax = all('"' in line for line in body) or any('""' in line for line in body)
    return table.quoted() if is_syntax or not is_tsv else table.literal()


def _watched(records: Records, table: _Table, reading: Reading) -> Records:
    """The records, with a warning for the first cell that may have swallowed other rows."""
    marks, has_warned = len(table.header.names) - 1, False
    for place, cells in records:
        for cell in cells:
            if "\n" in cell and not has_warned and cell.count(table.delimiter) >= marks:
                has_warned = True
                reading.warnings.append(
                    f"{reading.where(place)}: a quoted cell runs over lines that look like rows. "
                    "Check for a stray quote."
                )
        yield place, cells


def _shape(records: Records) -> list[int] | _RowError:
    try:
        return [len(cells) for _, cells in records if len(cells) > 1]
    except _RowError as fault:
        return fault
