"""A table as a LaTeX `tabular`, ready for `\\input`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nlitune.evaluation.display import Table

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


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def latex_table(table: "Table") -> str:
    alignment = "".join("l" if is_text else "r" for is_text in table.is_text)
    tabular = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row(table.headings),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if not all(map(str.isascii, tabular)):
        tabular = [r"\begingroup", *_UNKNOWN_LETTERS, *tabular, r"\endgroup"]
    about = [f"% {escape(table.title)}. {escape(table.caption)}", r"% Needs \usepackage{booktabs}."]
    return "\n".join(about + tabular) + "\n"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
