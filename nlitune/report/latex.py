"""A table as a LaTeX `tabular`, ready for `\\input`."""

from collections.abc import Iterable

from nlitune.report.display import DisplayTable

_ESCAPES = str.maketrans(
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    # After the `\\` that ends a row, a bare `[` or `*` would be read as its option.
    | {symbol: "{" + symbol + "}" for symbol in "[]*"}
    | dict.fromkeys("\n\r\t", " ")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "ρ": r"$\rho$",
        "×": r"$\times$",
        "−": "$-$",
        "²": "$^2$",
        "–": "--",
    }
)


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def latex_table(table: DisplayTable) -> str:
    alignment = "".join("l" if is_text else "r" for is_text in table.is_text)
    lines = [
        f"% {escape(table.title)}. {escape(table.caption)}",
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _row(table.headings),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
