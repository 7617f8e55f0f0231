import random
import re

import pytest

from nlitune.latex import COLUMN, PAGE, Layout
from nlitune.table import Table

LETTERS = "MWmw%&#_=+−±×<>0123456789 ilft.,-ABXçã중"


def test_the_check_fails_on_a_table_that_is_too_wide(compiles):
    with pytest.raises(AssertionError, match="Overfull"):
        compiles(Table("", "", ["a"] * 60, [["1"] * 60]).to_latex(), width=219)


@pytest.mark.parametrize("width", [COLUMN, PAGE])
def test_any_table_fits_its_width_and_the_pages_height(compiles, width):
    draw, tables = random.Random(0), []

    def text():
        letters = draw.sample(LETTERS, draw.choice([1, 3, 20]))
        return "".join(draw.choices(letters, k=draw.choice([1, 4, 9, 30, 70])))

    for _ in range(40):
        columns, rows = draw.choice([2, 5, 14]), draw.choice([0, 3, 25])
        layout = Layout(width, range(min(3, columns - 1)), draw.choice([None, columns - 1]))
        headings, *cells = ([text() for _ in range(columns)] for _ in range(rows + 1))
        tables.append(Table("", "", headings, cells, layout=layout).to_latex())
    assert compiles("\n".join(tables), width=width)


def test_a_table_in_parts_has_each_number_once_beside_its_rows_name():
    rows = [[f"row{r}", *(str(1000 * r + c) for c in range(30))] for r in range(1, 61)]
    latex = Table("", "", ["name", *"x" * 30], rows).to_latex()
    found = {row[0]: [] for row in rows}
    for name, cells in re.findall(r"^(row\d+) & (.*) \\\\$", latex, re.MULTILINE):
        found[name] += cells.split(" & ")
    assert latex.count("toprule") > 2
    assert found == {name: cells for name, *cells in rows}
