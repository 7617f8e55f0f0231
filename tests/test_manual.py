"""The manual's commands and examples, run with a tiny corpus under the built-in names."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import nlitune
from nlitune.specs.loading import load_catalog
from tests.encoders import LABELS, write_encoder
from tests.toy import write_project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("st*/**/README.md")]

SPLITS = 'train = "train.csv"\ndev = "dev.csv"\ntest = "test.csv"\n'
STAND_INS = "".join(
    [
        *(f"[datasets.{name}]\n{SPLITS}" for name in ("assin2", "sick", "sick2014", "snli")),
        *(
            f'[embeddings.{name}]\nen = "mini.vec"\npt = "mini.vec"\n'
            for name in ("glove", "fasttext")
        ),
        *(f"[spaces.{name}]\nhidden_size = [2, 4]\n" for name in ("thesis", "ebim")),
        "[protocols.thesis]\nmax_epochs = 6\n[protocols.quick]\nmax_epochs = 3\n",
        "[protocols.calypso]\nmax_epochs = 2\n",
    ]
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def stand_ins(tmp_path):
    write_project(tmp_path, STAND_INS)


@pytest.fixture
def two_recorded_studies():
    """.ci/run analyzes all of them, from the wheel."""
    (folder := Path("studies/results")).mkdir(parents=True)
    for name in ("trials.csv", "curves.csv.xz", "predictions.csv.xz"):
        table = pd.read_csv(ROOT / folder / name, dtype=str, keep_default_na=False)
        kept = table["study"].isin(["sick-concat-fasttext.e5", "assin2-concat-fasttext.e5"])
        table[kept].to_csv(folder / name, index=False)


@pytest.fixture
def claims(stand_ins, monkeypatch):
    monkeypatch.setattr("nlitune.tuning.strategy.MOST_TRIALS", 1)
    write_encoder(Path("small"), labels=LABELS)
    with Path("nlitune.toml").open("a") as file:
        file.writelines(
            f'[embeddings.{n}]\nencoder = "small"\n' for n in ("nliminilm", "nlideberta")
        )
    rows = [
        f"There are {n} dogs in the park,The dogs are running,{LABELS[n % 3]}" for n in range(30)
    ]
    for name in ("claims.csv", "new-claims.csv"):
        Path(name).write_text("\n".join(["premise,hypothesis,label", *rows]))


def test_every_command_in_the_readme_runs(claims, two_recorded_studies, nlitune_cli):
    commands = [
        shlex.split(line, comments=True)
        for block in blocks("README.md", "sh")
        for line in block.splitlines()
    ]
    ci = (ROOT / ".ci" / "run").read_text()
    assert len(commands) > 10
    for program, *arguments in commands:
        if program == "make":
            assert f"make {arguments[0]} " in ci
        elif arguments != ["dashboard"]:  # it serves for ever; tests/dashboard/ starts it
            code, out, err = nlitune_cli(*arguments)
            assert code == 0, f"{arguments}: {err}"
            assert out
    assert Path("report/report.html").exists()


def test_the_python_example_runs(stand_ins, capsys):
    exec(blocks("docs/api.md", "python")[0], {})
    assert "prediction" in capsys.readouterr().out
    documented = (ROOT / "docs" / "api.md").read_text()
    assert all(f"`{name}" in documented for name in nlitune.__all__)


def test_the_notebook_example_runs(stand_ins):
    Path("train.csv").rename("pairs.csv")
    page = {}
    for block in blocks("docs/optuna.md", "python"):
        exec(block, page)
    *trials, enqueued = page["run"].study.trials
    assert (len(trials), enqueued.state.name) == (12, "WAITING")
    drawn = page["figure"].data[0].y
    assert list(drawn) == [trial.value for trial in trials if trial.state.name == "COMPLETE"]


def test_the_configuration_example_loads():
    Path("nlitune.toml").write_text(blocks("docs/studies.md", "toml")[0])
    catalog = load_catalog()
    assert (catalog.spaces["small"].size, catalog.spaces["wide"].size) == (4, None)
    assert len(catalog.groups["english"].studies) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
