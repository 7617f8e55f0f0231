"""A table of text, and its one rendering each for a terminal, a page and LaTeX."""

import html
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import rich.box
import rich.console
import rich.table
from rich.text import Text

from nlitune import latex
from nlitune.phrases import printable

LONGEST_UNFOLDED = 36  # letters in a page's cell


@dataclass(frozen=True)
class Table:
    """Cells of text, in which the `text_columns` hold words and the others numbers."""

    title: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Container[int] = (0,)
    layout: latex.Layout = field(default_factory=latex.Layout)

    def to_text(self) -> str:
        lines = unfolded_lines(self.headings, self.rows)
        return "\n".join([printable(self.title), *lines, *map(printable, self.caption.split("\n"))])

    def to_html(self, most_rows: int | None = None) -> str:
        """The `table` element, without the title and the caption."""

        def cell(tag: str, column: int, text: str) -> str:
            side = ' style="text-align: left"' * (column in self.text_columns)
            long = ' class="long"' * (len(text) > LONGEST_UNFOLDED)
            return f"<{tag}{side}{long}>{html.escape(text)}</{tag}>"

        def row(tag: str, texts: Iterable[str]) -> str:
            return f"<tr>{''.join(cell(tag, *each) for each in enumerate(texts))}</tr>"

        head = f"<thead>{row('th', self.headings)}</thead>"
        body = "".join(row("td", texts) for texts in self.rows[:most_rows])
        return f'<table style="text-align: right">{head}<tbody>{body}</tbody></table>'

    def to_latex(self) -> str:
        """Ready for `\\input`, and no wider than its layout allows."""
        columns = [
            latex.Column(name, [row[at] for row in self.rows], "rl"[at in self.text_columns])
            for at, name in enumerate(self.headings)
        ]
        about = f"% {latex.escape(self.title)}. {latex.escape(self.caption)}"
        needs = rf"% Needs \usepackage{{booktabs}}, and at most {self.layout.width} pt of width."
        return "\n".join([about, needs, *latex.tabulars(columns, self.layout), ""])


def terminal_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> rich.table.Table:
    """A table that folds its cells to fit a terminal, and never cuts one."""
    table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


def unfolded_lines(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The same at its full width: the headings, a rule, and a line for each row."""
    console = rich.console.Console(width=10_000)
    lines = console.render_lines(terminal_table(headings, rows), pad=False)
    return ["".join(piece.text for piece in line).rstrip() for line in lines]
