"""docs/paper.md: its example runs, and its replay is that of the recorded grids."""

import re
from pathlib import Path

from tests.benchmarks.warm_start import replay
from tests.replication import markdown
from tests.serving.test_docs import DOCS, follow
from tests.toy import write_project

STAND_INS = """
[datasets.sick2014]
train = "train.csv"
dev = "dev.csv"
test = "test.csv"
[datasets.assin2]
train = "train.csv"
dev = "test.csv"
test = "dev.csv"
[embeddings.fasttext]
en = "mini.vec"
pt = "mini.vec"
"""


def test_from_optimize_to_latex(tmp_path, nlitune_cli, compiles):
    write_project(tmp_path, STAND_INS)
    follow("paper.md", nlitune_cli)
    results, classes = Path("results.tex").read_text(), Path("classes.tex").read_text()
    assert r"model & assin2 & sick2014 \\" in results
    for model in ("concat", "dual"):
        assert re.search(rf"\n{model}-fasttext( & [\d.]+ \$\\pm\$ [\d.]+\S*){{2}} \\\\\n", results)
    assert r"gold & both & neither & one \\" in classes
    assert compiles(results + "\n" + classes)


def test_the_page_quotes_the_replay():
    assert f"\n{markdown(replay)}\n\n" in (DOCS / "paper.md").read_text("utf-8")
