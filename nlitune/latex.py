"""A table in LaTeX, laid out to fit a given width with no package but booktabs."""

import itertools
import math
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

PAGE, COLUMN = 450, 218
"""In points: a page's text, and one column of a two-column paper."""

_SIZE, _GAP = 8, 8  # points: the type, and the room between two columns
_MOST_LINES = 45  # of one tabular, since a page can break only between two
_CELL_LIMITS = (math.inf, 180, 140, 100)  # points

# In ems, the wider of Computer Modern's and Times's letters. Any other letter takes one.
_EMS = {
    letter: em
    for letters, em in {
        "il.,:;!'|[] ": 0.3,
        "fjrst()-": 0.4,
        "0123456789acegoz$/*†–": 0.5,
        "bdhknpquvxyρ": 0.56,
        "ABCDEFGHIJKLNOPQRSTUVXYZw_=+−±×<>": 0.79,
        "m%&#": 0.84,
        "MW": 1.03,
    }.items()
    for letter in letters
}
_POINTS_PER_EM = 1.07 * _SIZE  # small type is cut wider
# Where a line may break, the best places first: after a space, inside a name, anywhere.
_BREAKS = (r"(?<= )", r"(?<=[-._+/])(?=[^\W\d])|(?<==)", "")
_ESCAPES = str.maketrans(
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    # After the `\\` that ends a row, a bare `[` or `*` would be read as its option.
    | {symbol: "{" + symbol + "}" for symbol in "[]*"}
    | dict.fromkeys(map(chr, [*range(0x20), *range(0x7F, 0xA0)]), " ")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "ρ": r"$\rho$",
        "×": r"$\times$",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "−": "$-$",
        "²": "$^2$",
        "–": "--",
    }
)
_UNKNOWN_LETTERS = (
    r"% pdfLaTeX prints ? for a letter that no package of yours defines. Or use XeLaTeX.",
    r"\expandafter\def\csname UTFviii@undefined@err\endcsname#1{?}%",
    r"\expandafter\def\csname TextSymbolUnavailable\endcsname#1{?}%",
)


@dataclass(frozen=True)
class Layout:
    """How a table gives way where it is too wide: its cells fold, and then it is cut into parts."""

    width: float = PAGE
    keys: Container[int] = (0,)  # the columns that name a row, which every part repeats
    group: int | None = None  # a column that is set as a line above its rows


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Sequence[str]
    side: str  # "l" or "r"

    def width(self, limit: float) -> float:
        """The least that holds its cells and each word of its heading, up to the limit."""
        return min(limit, max(map(_width, [*self.cells, *self.heading.split()]), default=0))


def escape(text: str) -> str:
    """A user's text, as LaTeX prints it."""
    return text.translate(_ESCAPES)


def tabulars(columns: Sequence[Column], layout: Layout) -> list[str]:
    """The lines of one `tabular`, or of several beneath each other."""
    groups = None if layout.group is None else columns[layout.group].cells
    shown = [at for at in range(len(columns)) if at != layout.group]
    keys = [at for at in shown if at in layout.keys]
    limit, parts = _parts({at: columns[at] for at in shown}, keys, layout.width)
    lines: list[str] = []
    for part in parts:
        values = [columns[at].cells for at in part if at not in keys]
        rows = [
            row
            for row in range(len(columns[0].cells))
            if len(parts) == 1 or any(cells[row] not in ("", "–") for cells in values)
        ]
        lines += _part([columns[at] for at in part], rows, groups, limit, layout.width)
    unknown = () if all(map(str.isascii, lines)) else _UNKNOWN_LETTERS
    small = rf"\fontsize{{{_SIZE}}}{{10}}\selectfont\frenchspacing"
    start = rf"\begingroup{small}\setlength\tabcolsep{{{_GAP // 2}pt}}%"
    return [start, *unknown, *lines[:-1], r"\par\endgroup"]


def _parts(
    columns: dict[int, Column], keys: list[int], width: float
) -> tuple[float, list[list[int]]]:
    """The width at which cells fold, and each part's columns."""

    def fits(part: Sequence[int], limit: float) -> bool:
        return sum(widths[at, limit] + _GAP for at in part) - _GAP <= width

    least = min(_CELL_LIMITS[-1], 0.5 * width / max(len(keys), 1))
    limits = (*_CELL_LIMITS, least)
    widths = {(at, limit): columns[at].width(limit) for at in columns for limit in limits}
    for limit in _CELL_LIMITS:
        if fits(list(columns), limit):
            return limit, [list(columns)]
    parts = [list(keys)]
    for at in (at for at in columns if at not in keys):
        if not fits([*parts[-1], at], least):
            parts.append(list(keys))
        parts[-1].append(at)
    return least, [sorted(part) for part in parts]


def _part(
    columns: list[Column], rows: list[int], groups: Sequence[str] | None, limit: float, width: float
) -> Iterator[str]:
    """Each tabular ends with a line that parts it from the next."""
    widths = [column.width(limit) for column in columns]
    spare = (width - sum(widths) - _GAP * (len(columns) - 1)) / len(columns)
    headings = [_folded(c.heading, room + spare) for c, room in zip(columns, widths, strict=True)]
    cells = {row: [_folded(column.cells[row], limit) for column in columns] for row in rows}
    names = {row: _folded(groups[row], width) if groups else () for row in rows}

    chunks, lines, most = [list[int]()], 0, _MOST_LINES - max(map(len, headings))
    for before, row in zip([None, *rows], rows, strict=False):
        height = max(map(len, cells[row]))
        if groups and (before is None or names[before] != names[row]):
            height += len(names[row]) + 1
        if lines and lines + height > most:
            chunks, lines = [*chunks, []], len(names[row])
        chunks[-1].append(row)
        lines += height

    def line(texts: list[tuple[str, ...]], place: str) -> str:
        stacks = (_stack(text, c.side, place) for text, c in zip(texts, columns, strict=True))
        return " & ".join(stacks) + r" \\"

    for chunk in chunks:
        yield rf"\noindent\begin{{tabular}}{{@{{}}{''.join(c.side for c in columns)}@{{}}}}"
        yield from (r"\toprule", line(headings, "b"))
        for name, alike in itertools.groupby(chunk, names.get):
            yield r"\midrule"
            if name:
                yield rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}{{{_stack(name)}}} \\"
            yield from (line(cells[row], "t") for row in alike)
        yield from (r"\bottomrule", r"\end{tabular}%", r"\par\medskip")


def _stack(lines: Sequence[str], side: str = "l", place: str = "t") -> str:
    text = r"\\".join(map(escape, lines))
    if len(lines) == 1:
        return text
    return rf"\begin{{tabular}}[{place}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"


@lru_cache(maxsize=4096)
def _width(text: str) -> float:
    return _POINTS_PER_EM * sum(_EMS.get(letter, 1) for letter in text.strip())


@lru_cache(maxsize=4096)
def _folded(text: str, limit: float) -> tuple[str, ...]:
    lines = [""]
    for piece in _pieces(text, limit, _BREAKS):
        if lines[-1] and _width(lines[-1] + piece) > limit:
            lines.append("")
        lines[-1] += piece
    return tuple(line.strip() for line in lines)


def _pieces(text: str, limit: float, breaks: Sequence[str]) -> Iterator[str]:
    if _width(text) <= limit or not breaks:
        yield text
    else:
        for piece in re.split(breaks[0], text):
            yield from _pieces(piece, limit, breaks[1:])
