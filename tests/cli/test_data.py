import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import nlitune
from nlitune.cli.data import app
from nlitune.data.corpus import load_corpus
from nlitune.data.given import dataset_from
from nlitune.data.splits import read_splits
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from tests.data.forms import NAMES, save, table, text_vectors
from tests.data.server import serving

ROWS = [
    ("The cat sleeps", "Teh cat", "yes", "train"),
    ("A wombat", "The cat", "no", "train"),
    ("The cat", "A wombat", "no", "dev"),
    ("The cat", "A cat", "-", "dev"),
    ("A cat", "Teh cat sleeps", "yes", "test"),
]
CONFIG = '[datasets.mine]\nlanguage = "en"\nfile = "pairs.csv"\nsplit_column = "part"\n'
CONFIG += "remove_leaks = false\n"


@pytest.fixture(autouse=True)
def files(isolated):
    save(table(ROWS, header=(*NAMES, "part")), "pairs.csv")
    save(text_vectors({word: [3, 4] for word in ("the", "cat", "a", "sleeps")}), "v.vec")
    save(CONFIG, "nlitune.toml")


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(*arguments):
    return json.loads(run(*arguments, "--format", "json"))


def test_inspect_a_file():
    found = report("inspect", "pairs.csv")
    assert (found["format"], found["pairs"], found["skipped"]) == ("csv", 4, 1)
    assert found["labels"] == {"no": 2, "yes": 2}
    assert found["first"] == dict(zip(NAMES, ROWS[0], strict=False))
    assert found["lengths"]["premise"] == {"min": 2, "mean": 2.25, "max": 3}
    swapped = report("inspect", "pairs.csv", "--columns", "premise=hypothesis,hypothesis=premise")
    assert swapped["first"]["premise"] == "Teh cat"
    spaced = report("inspect", "pairs.csv", "--columns", "premise = 2, hypothesis = 1")
    assert spaced["first"] == swapped["first"]


@pytest.mark.parametrize("arguments", [["mine"], ["pairs.csv", "--split-column", "part"]])
def test_inspect_shows_splits_without_their_leaks(arguments):
    save(CONFIG.replace("remove_leaks = false", ""), "nlitune.toml")
    found = report("inspect", *arguments)
    assert [split["pairs"] for split in found["splits"].values()] == [1, 1, 1]
    assert found["leaks"] == []
    assert "left out 1 of 2 training pairs" in found["warnings"][1]


def test_split_writes_what_a_study_sees_and_replaces_nothing():
    rows = [(f'A "cat",\n{at // 3}', f"Ação {at}", "abc"[at % 3], at // 6) for at in range(120)]
    save(table(rows, header=(*NAMES, "story")), "pairs.csv")
    save(CONFIG.replace('split_column = "part"', 'group_column = "story"'), "nlitune.toml")
    assert "dev.csv: 12 pairs" in run("split", "mine", "--out", "splits")
    run("split", "pairs.csv", "--group-column", "story", "--out", "splits")  # the same files
    assert Path("splits/test.csv").read_text().startswith("premise,hypothesis,label\n")
    seen, written = (dataset_from(data, load_catalog()) for data in ("mine", "splits"))
    assert len({read_splits(each, Home.locate()).fingerprint for each in (seen, written)}) == 1

    before = Path("splits/train.csv").read_bytes()
    with pytest.raises(NlituneError, match=r"train\.csv exists, with other content"):
        run("split", "pairs.csv", "--out", "splits")
    assert Path("splits/train.csv").read_bytes() == before


def test_inspect_shows_the_leaks_that_are_kept():
    found = report("inspect", "mine")
    assert [split["pairs"] for split in found["splits"].values()] == [2, 1, 1]
    [leak] = found["leaks"]
    assert (leak["source"], leak["split"], leak["same"], leak["swapped"]) == ("train", "dev", 0, 1)
    assert leak["first"].endswith("pairs.csv, line 4")


def test_the_printed_substitutions_raise_the_coverage():
    before = report("vectors", "v.vec", "--dataset", "mine")["coverage"]
    assert (before["tokens"], before["missing"]) == (14 / 18, {"teh": 2, "wombat": 2})
    printed = run("inspect", "mine", "--embedding", "v.vec")
    suggestion = printed[printed.index("[datasets.mine") :]
    assert tomllib.loads(suggestion)["datasets"]["mine"]["substitutions"] == {"teh": "the"}
    save(CONFIG + suggestion, "nlitune.toml")
    assert report("inspect", "mine", "--embedding", "v.vec")["coverage"]["tokens"] == 16 / 18


def test_a_dataset_too_small_to_train_on_can_be_inspected():
    save(CONFIG.replace('split_column = "part"', ""), "nlitune.toml")
    save(table([(label, "b", label) for label in "xyz"]), "pairs.csv")
    assert report("inspect", "mine")["labels"] == {"x": 1, "y": 1, "z": 1}
    with pytest.raises(NlituneError, match="at least two labels"):
        load_corpus(load_catalog().datasets["mine"], Home.locate())


def test_any_script_is_printed_whatever_the_locale():
    save(table([("개가 달린다", "ação", "예")]), "pairs.csv")
    root = str(Path(nlitune.__file__).parents[1])
    printed = subprocess.check_output(
        [sys.executable, "-m", "nlitune", "data", "inspect", "pairs.csv"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": root},
    )
    assert "개가 달린다 / ação / 예" in printed.decode()


def test_vectors():
    found = report("vectors", "v.vec")
    assert (found["words"], found["dimension"], found["mean_length"]) == (4, 2, 5)
    assert "first row    the 3.0 4.0" in run("vectors", "v.vec")


def test_a_users_text_cannot_drive_the_terminal():
    save(table([("\x1b[2J[bold]a", "b", "c")]), "pairs.csv")
    assert "first pair    [2J[bold]a / b / c" in run("inspect", "pairs.csv")


def test_fetch_prints_where_the_file_is(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving({"/fetched.vec": b"cat 1 2\n"}) as server:
        save(f'[embeddings.web]\nen = "{server.url}/fetched.vec"\npt = "absent"', "nlitune.toml")
        assert Path(run("fetch", "web", "--language", "en").strip()).read_bytes() == b"cat 1 2\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "mien"], 'Did you mean "mine"'),
        (["inspect", "absent.csv"], "absent.csv does not exist"),
        (["inspect", "pairs.csv", "--text", "words"], "--text: .*'letters'"),
        (["inspect", "pairs.csv", "--columns", "a,b"], "--columns takes"),
        (["vectors", "trained"], "--dataset"),
        (["inspect", "mine", "--embedding", "minilm"], "holds no word vectors"),
        (["fetch", "mien"], 'Did you mean "mine"'),
    ],
)
def test_a_mistake_is_explained(arguments, message):
    with pytest.raises(NlituneError, match=message):
        run(*arguments)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("open-quote.tsv", (3, 3, 0)),
        ("unlabelled.jsonl", (3, 3, 1)),
        ("none-is-text.csv", (3, 2, 0)),
        ("excel-pt.csv", (3, 2, 0)),
        ("ragged.tsv", (3, 3, 0)),
        ("korean.tsv", (2, 2, 0)),
        ("old-fasttext.bin", (3, 4)),
        ("shifted.csv", "line 3"),
        ("spaced-token.txt", (4, 3)),
        ("blank-token.vec", (4, 3)),
        ("cut-character.bin", (3, 3)),
        ("truncated.vec", "is truncated"),
        ("pointer.bin", "Git LFS pointer"),
    ],
)
def test_files_that_trip_other_tools(shared_data, name, expected):
    command = "vectors" if name.endswith((".txt", ".vec", ".bin")) else "inspect"
    if isinstance(expected, str):
        with pytest.raises(NlituneError, match=expected):
            run(command, shared_data / "awkward" / name)
        return
    found = report(command, shared_data / "awkward" / name)
    if command == "vectors":
        assert (found["words"], found["dimension"]) == expected
    else:
        assert (found["pairs"], len(found["labels"]), found["skipped"]) == expected
