"""CSV and TSV, with quotes that are either syntax or plain text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from nlitune.data import limits
from nlitune.data.tables import decoding
from nlitune.data.tables.headers import TITLE_ROWS, Reading, Row, is_blank

_FORMATS = {"\t": "tsv", ",": "csv", ";": "csv (semicolons)", "|": "csv (bars)"}

Records = Iterator[tuple[int, list[str]]]


class _RowError(Exception):
    def __init__(self, place: int, problem: str) -> None:
        self.place, self.problem = place, problem


def read_delimited(text: io.TextIOWrapper, reading: Reading) -> Iterator[Row]:
    """The rows of a table whose delimiter is whichever one makes a header appear."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_LENGTH))
    lines = list(decoding.lines(text, reading)) or [""]
    lines[-1] = re.sub(r"\x1a\s*", "\n", lines[-1])  # the end-of-file mark of DOS
    if re.fullmatch(r'"?sep=."?', lines[0].strip()):  # Excel's hint
        lines[0] = "\n"
    tables = [_Table(delimiter, lines, reading) for delimiter in _FORMATS]
    table = max(tables, key=lambda table: (table.header.score, table.fit, table.usual))
    reading.format = _FORMATS[table.delimiter]
    try:
        yield from reading.rows_below(table.header, chain(table.titles, table.records()))
    except _RowError as fault:
        raise reading.error(fault.place, fault.problem) from None


class _Table:
    """The lines of a file under one delimiter."""

    def __init__(self, delimiter: str, lines: list[str], reading: Reading) -> None:
        self.delimiter, self.lines, self.reading = delimiter, lines, reading
        top = [
            (place, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for place, line in enumerate(lines[:TITLE_ROWS], 1)
        ]
        self.header = reading.find_header(top)
        self.titles = top[: self.header.place]
        # The commonest number of cells above 1 in the first lines, and how many have it.
        widths = Counter(len(cells) for _, cells in top if len(cells) > 1)
        self.usual, self.fit = widths.most_common(1)[0] if widths else (0, 0)

    def records(self) -> Records:
        """The rows, with a warning for the first cell that may have swallowed other rows."""
        marks, has_warned = len(self.header.names) - 1, False
        if not self._has_quoted_cells():
            yield from self._literal()
            return
        for place, cells in self._quoted():
            if not has_warned and any(
                "\n" in c and c.count(self.delimiter) >= marks for c in cells
            ):
                has_warned = True
                self.reading.warnings.append(
                    f"{self.reading.where(place)}: a quoted cell runs over lines that look like "
                    "rows. Check for a stray quote."
                )
            yield place, cells

    def _has_quoted_cells(self) -> bool:
        """Whether the file is a sounder table with its quotes as syntax than as text."""
        body = [line for line in self.lines[self.header.place :] if line.strip()]
        if not (has_quotes := any('"' in line for line in body)) or not self.reading.has_prose:
            return has_quotes
        quoted, literal = _widths(self._quoted()), _widths(self._literal())
        is_tsv = self.delimiter == "\t"
        if isinstance(literal, _RowError):
            return not (is_tsv and isinstance(quoted, _RowError) and literal.place > quoted.place)
        if not is_tsv and set(literal) - {len(self.header.names)}:
            return True  # commas are too common in text to go unquoted
        if isinstance(quoted, _RowError):
            return False
        if quoted != literal:
            # Either one stray quote closes another and swallows the rows between them, or a
            # cell's lines only happen to look like rows.
            return not (is_tsv or all(self.reading.is_plausible(row) for _, row in self._literal()))
        # A writer of TSV that quotes does so everywhere, or else doubles the quotes inside a cell.
        return not is_tsv or all('"' in line for line in body) or any('""' in line for line in body)

    def _quoted(self) -> Records:
        """The rows, where a quote opens a cell that may hold delimiters and line ends."""
        start = self.header.place
        reader = csv.reader(
            map(_without_padding, self.lines[start:]),
            delimiter=self.delimiter,
            strict=self.reading.has_prose,
            skipinitialspace=True,
        )
        place = start + 1
        try:
            for cells in reader:
                yield self._checked(place, cells)
                place = start + reader.line_num + 1
        except csv.Error:
            problem = 'a quote does not close its cell. Quote the cell and double the " inside.'
            raise _RowError(place, problem) from None

    def _literal(self) -> Records:
        """The rows, where a quote is a character like any other."""
        for place, line in enumerate(self.lines[self.header.place :], self.header.place + 1):
            yield self._checked(place, line.rstrip("\r\n").split(self.delimiter))

    def _checked(self, place: int, cells: list[str]) -> tuple[int, list[str]]:
        names, least = self.header.names, self.reading.least
        if len(cells) > len(names):
            named = max(at for at, name in enumerate(names) if name) + 1
            # A shift also pushes a value into a last column that is usually blank.
            spare = named > least and len(cells) > self.usual
            if not is_blank(cells[named - spare :]):
                raise _RowError(
                    place,
                    f"{len(cells)} cells where the header has {len(names)}, so the columns are "
                    f"shifted. Put quotes round a cell that holds {self.delimiter!r}.",
                )
        elif len(cells) < least and not is_blank(cells):
            cut = place == len(self.lines) and not self.lines[-1].endswith(("\n", "\r"))
            raise _RowError(
                place,
                f"{len(cells)} of the {len(names)} cells that the header has. "
                + ("The file looks truncated." if cut else "Complete or remove the line."),
            )
        return place, cells


def _without_padding(line: str) -> str:
    """Spaces after a closing quote at the end of a line are no reason to refuse a file."""
    is_padded = line.rstrip("\r\n").endswith(" ") and line.count('"') % 2 == 0
    return re.sub(r'(?<=[^"]") +(?=[\r\n]*$)', "", line) if is_padded else line


def _widths(records: Records) -> list[int] | _RowError:
    try:
        return [len(cells) for _, cells in records if len(cells) > 1]
    except _RowError as fault:
        return fault
