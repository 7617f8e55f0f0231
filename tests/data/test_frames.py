from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from nlitune.data.frames import store_frames
from nlitune.data.splits import read_splits
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.serving.pair_files import labelled_pairs, read_new_pairs
from nlitune.specs.datasets import Columns


def frame(size=20, word="cat"):
    return pd.DataFrame(
        {
            "premise": [f'A "{word}",\tnumber\n{at}' for at in range(size)],
            "hypothesis": ["None", "Um cão"] * (size // 2),
            "label": ["yes", "no"] * (size // 2),
        }
    )


def stored(given):
    home = Home.locate()
    splits = read_splits(store_frames("mine", given, home).anchored(home.root), home)
    return {name: [pair[:3] for pair in part.pairs] for name, part in splits.parts.items()}


def rows(table):
    return list(table.itertuples(index=False, name=None))


def test_the_pairs_are_stored_exactly_and_one_frame_is_divided():
    given = {"train": frame(), "validation": frame(4, "dog"), "test": frame(2, "owl")}
    assert list(stored(given).values()) == [rows(table) for table in given.values()]
    divided = stored(frame())
    assert [len(part) for part in divided.values()] == [16, 2, 2]
    assert {pair for part in divided.values() for pair in part} == set(rows(frame()))


def test_the_same_pairs_give_the_same_spec_in_any_home(tmp_path):
    spec = store_frames("mine", frame(), Home.locate())
    renamed = frame().rename(columns={"premise": "Sentence1", "hypothesis": "Sentence2"})
    assert store_frames("mine", renamed.assign(id=1), Home.locate(tmp_path / "other")) == spec
    assert store_frames("mine", frame(word="dog"), Home.locate()) != spec
    assert (spec.language, spec.train.path.is_absolute()) == ("en", False)


def test_options_go_beside_the_splits():
    table = frame().set_axis(["a", "b", "y"], axis=1).assign(y=[0, 1] * 10)
    columns = {"premise": "a", "hypothesis": "b", "label": "y"}
    given = {"train": table, "language": "pt", "columns": columns, "labels": {0: "yes", 1: "no"}}
    assert stored(given) == stored(frame())
    assert store_frames("mine", given, Home.locate()).language == "pt"


def test_a_frames_groups_stay_whole():
    table = frame(60).assign(story=np.arange(60) // 6)
    story = dict(zip(table["premise"], table["story"], strict=True))
    parts = stored({"train": table, "group_column": "story"}).values()
    assert [len({story[pair[0]] for pair in part}) for part in parts] == [8, 1, 1]


def test_a_hugging_face_dataset_gives_its_label_names_and_skips_the_unlabelled():
    words = [np.array(["a", "cat", str(at)]) for at in range(4)]
    table = frame(4).assign(premise=words, label=[1, 0, -1, 1])
    features = {"premise": object(), "label": SimpleNamespace(names=["entailment", "neutral"])}
    dataset = SimpleNamespace(to_pandas=table.copy, features=features)
    given = {"train": dataset, "validation": dataset, "test": dataset, "remove_leaks": False}
    found = stored(given)["dev"]
    assert [pair[::2] for pair in found] == [
        ("a cat 0", "neutral"),
        ("a cat 1", "entailment"),
        ("a cat 3", "neutral"),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("pairs.csv", "is a str, not a table. Give a DataFrame"),
        ({"dev": frame()}, 'has no "train"'),
        ({"train": frame(), "langauge": "pt"}, 'Did you mean "language"'),
        ({"train": frame(), "dev": frame(), "val": frame()}, "two dev splits"),
        ({"train": frame(), "text": "words"}, "text = 'words'"),
        (frame(0), "has no pairs"),
        (frame().drop(columns="label"), "no column is recognised as the label"),
        (frame().assign(label=["neutral"] * 10 + ["other"] * 9 + ["nuetral"]), "row 19: label"),
    ],
)
def test_a_wrong_argument_is_explained(given, message):
    with pytest.raises(NlituneError, match=message):
        store_frames("mine", given, Home.locate())


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl"])
def test_pairs_to_score_keep_one_more_column_as_it_is_written(form):
    source = table = frame(4).assign(label=["1", "-", "1", "1"], Genre=["News", "x", "", "07"])
    if form == "csv":
        table.to_csv(source := "pairs.csv", index=False)
    elif form == "jsonl":
        table.to_json(source := "pairs.jsonl", orient="records", lines=True)
    read = partial(read_new_pairs, source, None, Columns(), None, needs_labels=True)
    pairs = labelled_pairs(read(group_column="genre"), {"1": "yes"})
    assert [(pair.label, pair.group) for pair in pairs] == [("yes", g) for g in ("News", "", "07")]
    assert read(group_column="label").pairs[0][2::4] == ("1", "1")
    with pytest.raises(NlituneError, match=r'no column "topic".*Genre'):
        read(group_column="topic")
