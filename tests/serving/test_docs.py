"""The how-to pages, followed block by block."""

import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

import nlitune
from tests.encoders import LABELS, write_encoder, write_project
from tests.serving.project import edit, write_pairs, write_vectors

DOCS = Path(__file__).parents[2] / "docs"


def follow(page, nlitune_cli):
    """Add each block that starts with a file's name to that file, and run the others.

    Returns what the Python blocks printed.
    """
    printed = io.StringIO()
    blocks = re.findall(r"```(toml|python|sh)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
    for language, code in blocks:
        if named := re.match(r"# (\S+)\n", code):
            with Path(named[1]).open("a") as file:
                file.write(code)
        elif language == "python":
            with redirect_stdout(printed):
                exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                command, _, target = line.partition(" > ")
                program, *arguments = shlex.split(command)
                outcome = nlitune_cli(*arguments)
                assert (program, outcome.status) == ("nlitune", 0), outcome.err
                if target:
                    Path(target).write_text(outcome.out)
    return printed.getvalue()


def test_from_a_csv_to_predictions(nlitune_cli):
    header = re.search(r"```csv\n(.*)", (DOCS / "own-data.md").read_text("utf-8"))[1].split(",")
    write_pairs(Path("pairs.csv"), 200, seed=0, header=header)
    write_pairs(Path("new.csv"), 9, seed=1, header=header[:2])
    write_vectors(Path("vectors.vec"))
    follow("own-data.md", nlitune_cli)
    labelled = pd.read_csv("labelled.csv")
    assert labelled["premise"].equals(pd.read_csv("new.csv")[header[0]])
    assert set(labelled["prediction"]) <= {"entailment", "contradiction"}
    assert nlitune.load_model("longer").provenance["results"]["epochs"] == 5
    assert Path("attention.html").exists()


def test_a_users_own_model(nlitune_cli):
    write_pairs(Path("pairs.csv"), 900, seed=0, header=("premise", "hypothesis", "label"))
    write_vectors(Path("vectors.vec"))
    # Generated files stand in for the page's corpus and vectors.
    Path("nlitune.toml").write_text(
        '[datasets.sick2014]\nfile = "pairs.csv"\nsplit_fractions = [0.6, 0.2, 0.2]\n'
        '[embeddings.glove100]\nen = "vectors.vec"\n'
    )
    follow("own-model.md", nlitune_cli)
    assert nlitune.load_trials()["state"].tolist() == ["COMPLETE"] * (4 + 4)
    assert nlitune.load_model("pooled-model").provenance["results"]["test_accuracy"] > 0.9
    assert Path("pooled-model/model.py").read_text() == Path("pooled.py").read_text()


def test_a_pretrained_transformer(nlitune_cli):
    # A generated corpus and tiny encoders stand in for the page's.
    config = write_project(Path(), pairs=24) / "nlitune.toml"
    edit(config, "datasets.signs", "datasets.sick2014")
    edit(config, "embeddings.small", "embeddings.minilm")
    classifier = write_encoder(Path("facebook/bart-large-mnli"), labels=LABELS)
    with config.open("a") as file:
        file.write(f'[embeddings.nlideberta]\nencoder = "./{classifier}"\n[datasets.assin2]\n')
        file.writelines(f'{split} = "{split}.csv"\n' for split in ("train", "dev", "test"))
    assert "'score'" in follow("transformers.md", nlitune_cli)
    assert nlitune.load_trials()["state"].tolist() == ["COMPLETE"] * 6
