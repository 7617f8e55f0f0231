"""Rows of cells under a header, as delimited text and workbooks both hold them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nlitune.data.corpora.reading import ROLES, Reading, Row
from nlitune.errors import NlituneError

TITLE_ROWS = 50
"""How far down the header may be."""

Cells = Sequence[object]


@dataclass(frozen=True)
class Header:
    """The row that names the columns, or what stands in for it when they are numbered."""

    place: int  # the data lies below
    names: list[str]
    score: tuple[int, int]  # higher is likelier


def is_blank(cells: Cells) -> bool:
    return not any(cell is not None and str(cell).strip() for cell in cells)


def find_header(rows: Iterable[tuple[int, Cells]], reading: Reading) -> Header:
    """Of a table's first rows, the one that names the most of the columns that are needed."""
    best = None
    for place, cells in rows:
        if is_blank(cells):
            continue
        names = _names(cells)
        width = sum(map(bool, names))
        if reading.is_numbered:
            if len(Reading(reading.file).match(names)) >= 2:
                return Header(place, names, (1, width))
            return Header(place - 1, [str(at + 1) for at in range(len(names))], (0, width))
        # A label alone proves nothing: "entailment" is both a column's name and a value.
        roles = reading.match(names).keys() - {"votes"}
        score = (len(roles) if roles & {"premise", "hypothesis"} else 0, min(width, 3))
        if best is None or score > best.score:
            best = Header(place, names, score)
    if best is None:
        raise NlituneError(f"{reading.file} has no header in its first {TITLE_ROWS} rows.")
    return best


def rows_below(
    header: Header, rows: Iterable[tuple[int, Cells]], reading: Reading
) -> Iterator[Row]:
    """The data, without blank rows and without the header that joined files repeat."""
    found = reading.adopt(header.names, max(header.place, 1))
    positions = [found.get(role) for role in ROLES]
    first = found["premise"]
    for place, cells in rows:
        if place <= header.place:
            if place < header.place and sum(map(bool, _names(cells))) >= max(len(found), 3):
                reading.warnings.append(f"{reading.where(place)} is above the header: left out.")
            continue
        values = [None if at is None or at >= len(cells) else cells[at] for at in positions]
        if not (isinstance(values[0], str) and values[0].strip()) and is_blank(cells):
            continue
        if str(values[0]).endswith(header.names[first]) and _names(cells) == header.names:
            continue
        yield Row(place, *values)


def _names(cells: Cells) -> list[str]:
    return ["" if cell is None else str(cell).strip().lstrip("\ufeff") for cell in cells]
