import io

import pytest
from rich.console import Console

from nlitune.cli.console import print_named_rows

HEADINGS = ("study", "winner", "dev")
ROWS = [("assin2-concat-fasttext.e400", "hidden_size=160", "79.8%"), ("[red]a\x1b\nb", "", 7)]


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (51, ["assin2-concat-fasttext.e400  hidden_size=160  79.8%", f"{'[red]a  b':<46}7"]),
        (50, ["assin2-concat-fasttext.e400", "  hidden_size=160  79.8%", "[red]a  b", f"{7:>20}"]),
    ],
)
def test_a_narrow_terminal_folds_neither_names_nor_numbers(monkeypatch, width, expected):
    screen = io.StringIO()
    terminal = Console(
        file=screen, width=width, height=24, force_terminal=True, color_system=None, markup=False
    )
    monkeypatch.setattr("nlitune.cli.console.out", terminal)
    print_named_rows(HEADINGS, ROWS)
    heading, _, *lines = map(str.rstrip, screen.getvalue().splitlines())
    assert lines == expected
    assert heading.index("dev") == len(lines[-1]) - 1
