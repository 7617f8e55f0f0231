"""Results as a reader sees them: tables for a terminal, a notebook or LaTeX."""

import html
from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from nlitune.phrases import settled, signed
from nlitune.table import Table


class Tabulated(ABC):
    """A result that shows as its tables, when printed and in a notebook."""

    @abstractmethod
    def tables(self) -> list[Table]:
        """The result, rounded for reading."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The unrounded result, as `--format json` prints it."""

    def to_latex(self) -> str:
        """Each table, as `--format latex` prints it."""
        return "\n".join(table.to_latex() for table in self.tables())

    def __repr__(self) -> str:
        return "\n\n".join(table.to_text() for table in self.tables())

    def _repr_html_(self) -> str:
        # The classes keep a notebook's MathJax from reading a label's "$" as mathematics.
        return "\n".join(
            f'<div class="tex2jax_ignore mathjax_ignore"><h4>{html.escape(table.title)}</h4>'
            f"{table.to_html()}<p><small>{html.escape(table.caption)}</small></p></div>"
            for table in self.tables()
        )


def points(fraction: float | None) -> str:
    """A score in percent, or a difference in percentage points."""
    return "–" if fraction is None or pd.isna(fraction) else signed(100 * settled(fraction), 1)


def mean_and_sd(mean: float | None, sd: float | None) -> str:
    return points(mean) if pd.isna(sd) else f"{points(mean)} ± {points(sd)}"


def span(interval: tuple[float, float] | None) -> str:
    return "–" if interval is None else " to ".join(map(points, interval))


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
