"""What the formats share: the search for the header, and the rows below it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import ClassVar, NamedTuple

from nlitune.data import limits
from nlitune.data.files import InputFile, too_large
from nlitune.errors import NlituneError

TITLE_ROWS = 50
"""How far down the header may be."""

Cells = Sequence[object]
Row = tuple[int, Cells]
"""A line, row or record: its place, and its cells."""


class Header(NamedTuple):
    """The row that names the columns. The data lies below `place`."""

    place: int
    names: list[str]
    score: int  # how many of the wanted columns it names


@dataclass
class Reading(ABC):
    """One pass over a file, and what is found out on the way. A subclass knows the columns."""

    file: InputFile
    encoding: str | None = None
    format: str = ""
    unit: str = "line"  # what a row's place counts
    least: int = 0  # a row may lack the cells after these
    warnings: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column, where it says

    has_prose: ClassVar[bool] = False  # in which a quote may be text, and not syntax

    @abstractmethod
    def score(self, names: Sequence[str]) -> int:
        """How many of the wanted columns are among `names`."""

    @abstractmethod
    def adopt(self, names: Sequence[str], place: int) -> Sequence[int | None]:
        """Check the header and set `least`. Return the position of each cell to take from a row."""

    def is_plausible(self, cells: Sequence[str]) -> bool:
        """Whether some cells look like a row of their own, and not like a piece of a long cell."""
        return False

    def find_header(self, top: Sequence[Row]) -> Header:
        """Of a table's first rows, the one that names the most of the wanted columns."""
        filled = [(place, _names(cells)) for place, cells in top if not is_blank(cells)]
        if not filled:
            raise NlituneError(f"{self.file} has no header in its first {TITLE_ROWS} rows.")
        headers = [Header(place, names, self.score(names)) for place, names in filled]
        return max(headers, key=lambda header: (header.score, min(sum(map(bool, header.names)), 3)))

    def rows_below(self, header: Header, rows: Iterable[Row]) -> Iterator[Row]:
        """The cells to take, without blank rows and without the header that joined files repeat."""
        positions = self.adopt(header.names, max(header.place, 1))
        taken = [at for at in positions if at is not None]
        heading = header.names[taken[0]]
        # A row is padded with blanks, so that its last cell stands for any column that is absent.
        padding = [None] * (max(taken) + 1)
        take = itemgetter(*(-1 if at is None else at for at in positions))
        for place, cells in rows:
            if place <= header.place:
                if place < header.place and sum(map(bool, _names(cells))) >= max(len(taken), 3):
                    self.warnings.append(f"{self.where(place)} is above the header: left out.")
                continue
            values = take([*cells, *padding])
            first = str(values[0] or "").strip()
            if not first and is_blank(cells):
                continue
            if not (first.endswith(heading) and _names(cells) == header.names):
                yield place, values

    def check_size(self, size: int, content: bytes) -> None:
        """Refuse a binary file that expands too far."""
        if size > (most := limits.most_bytes(len(content), limits.CORPUS_BYTES)):
            raise too_large(self.file, most)

    def log_warnings(self) -> None:
        while self.warnings:
            logging.getLogger(__name__).warning("%s", self.warnings.pop(0))

    def where(self, place: int) -> str:
        return f"{self.file}, {self.unit} {place}"

    def error(self, place: int, problem: str) -> NlituneError:
        return NlituneError(f"{self.where(place)}: {problem}")


def is_blank(cells: Cells) -> bool:
    return not any(cell is not None and str(cell).strip() for cell in cells)


def _names(cells: Cells) -> list[str]:
    return ["" if cell is None else str(cell).strip().lstrip("\ufeff") for cell in cells]
