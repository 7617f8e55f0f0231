"""Results as a reader sees them: tables for a terminal, a notebook or LaTeX."""

import html
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from nlitune.evaluation.latex import latex_table
from nlitune.phrases import printable, signed


@dataclass(frozen=True)
class Table:
    """Cells of text, in which the `text_columns` hold words and the others numbers."""

    title: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Container[int] = (0,)

    @cached_property
    def is_text(self) -> list[bool]:
        return [column in self.text_columns for column in range(len(self.headings))]

    def to_text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = (
            "  ".join(
                cell.ljust(width) if is_text else cell.rjust(width)
                for cell, width, is_text in zip(line, widths, self.is_text, strict=True)
            ).rstrip()
            for line in lines
        )
        return "\n".join([printable(self.title), *padded, printable(self.caption)])

    def to_html(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align: {"left" if is_text else "right"}">'
                    f"{html.escape(cell)}</{tag}>"
                    for cell, is_text in zip(cells, self.is_text, strict=True)
                )
            )

        body = "".join(row("td", cells) for cells in self.rows)
        # The classes keep a notebook's MathJax from reading a label's "$" as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><h4>{html.escape(self.title)}</h4>'
            f"<table><thead>{row('th', self.headings)}</thead><tbody>{body}</tbody></table>"
            f"<p><small>{html.escape(self.caption)}</small></p></div>"
        )


class Tabulated(ABC):
    """A result that shows as its tables, when printed and in a notebook."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """The result, rounded for reading."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The unrounded result, as `--format json` prints it."""

    def to_latex(self) -> str:
        """A `tabular` for each table, as `--format latex` prints them."""
        return "\n".join(map(latex_table, self.tables()))

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self.tables())

    def _repr_html_(self) -> str:
        return "\n".join(table.to_html() for table in self.tables())


def points(fraction: float | None) -> str:
    """A score in percent, or a difference in percentage points."""
    return "–" if fraction is None or pd.isna(fraction) else signed(100 * fraction, 1)


def mean_and_sd(mean: float | None, sd: float | None) -> str:
    return points(mean) if pd.isna(sd) else f"{points(mean)} ± {points(sd)}"


def span(interval: tuple[float, float] | None) -> str:
    return "–" if interval is None else " to ".join(map(points, interval))


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
