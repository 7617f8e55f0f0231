import csv
import io
import json
import sys

import pytest
from rich.console import Console

import nlitune
from nlitune.cli import main
from nlitune.cli.console import print_named_rows
from tests.toy import STUDY
from tests.workers.dashboard_actions import rename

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


NAME = "한국어 não \x1b]0;title\x07\x9b2J"


@pytest.fixture
def oddly_named(project):
    nlitune.optimize(STUDY, trials=1)
    rename(STUDY, NAME)


@pytest.fixture
def printed(monkeypatch):
    """What a command writes to a standard output with this encoding."""

    def run(*arguments, encoding, is_terminal=False):
        device = io.BytesIO()
        device.isatty = lambda: is_terminal
        monkeypatch.setattr("sys.stdout", io.TextIOWrapper(device, encoding))
        monkeypatch.setattr("sys.argv", ["nlitune", *arguments])
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
        sys.stdout.flush()
        return device.getvalue()

    return run


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_csv_and_json_are_utf8_and_tables_never_crash(oddly_named, printed, encoding):
    rows = printed("trials", "--format", "csv", encoding=encoding).decode().split("\n")
    assert next(csv.DictReader(rows))["study"] == NAME
    records = printed("trials", "--format", "json", encoding=encoding).decode()
    assert json.loads(records)[0]["study"] == NAME
    assert "한국어 não" in printed("trials", encoding=encoding).decode()
    on_screen = printed("trials", encoding=encoding, is_terminal=True).decode(encoding)
    assert ("\\ud55c" in on_screen, "não" in on_screen) == (True, encoding == "cp1252")


def test_no_escape_code_of_a_users_reaches_the_terminal(oddly_named, nlitune_cli):
    for arguments in (["trials"], ["status"], ["trials", "--study", "\x1b]0;title\x07"]):
        _, *streams = nlitune_cli(*arguments)
        assert "]0;title" in "".join(streams)
        assert not set("\x1b\x07\x9b") & set("".join(streams))
