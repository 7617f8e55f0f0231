"""What Hugging Face's `datasets` writes and holds, made by that library."""

import json
import sys
from pathlib import Path

import pyarrow
import pyarrow.feather
import pytest

from nlitune.data.corpus import load_corpus
from nlitune.data.frames import store_frames
from nlitune.data.given import dataset_from
from nlitune.data.sources import dataset_availability
from nlitune.data.splits import read_splits
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from tests.data.ecosystem import COUNTS, ORDER, ROWS, C, E, N, inspect, read
from tests.data.forms import catalog_of

datasets = pytest.importorskip("datasets")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def rows(mark, count=1):
    return [(f"{mark} {'x' * at} {p}", h, y) for at in range(count) for p, h, y in ROWS]


def dataset(given=ROWS, order=ORDER):
    premises, hypotheses, labels = zip(*given, strict=True)
    numbers = [order.index(label) if label else -1 for label in labels]
    text, classes = datasets.Value("string"), datasets.ClassLabel(names=order)
    return datasets.Dataset.from_dict(
        {"premise": premises, "hypothesis": hypotheses, "label": numbers},
        datasets.Features(premise=text, hypothesis=text, label=classes),
    )


def parquet(given):
    given.to_parquet("written")
    return Path("written").read_bytes()


def arrow(given):
    given.save_to_disk("written")
    return next(Path("written").glob("*.arrow")).read_bytes()


def feather(given):
    pyarrow.feather.write_feather(given.data.table, "written")
    return Path("written").read_bytes()


def parts(spec):
    home = Home.locate()
    splits = read_splits(spec.anchored(home.root), home)
    return {name: [pair[:3] for pair in part.pairs] for name, part in splits.parts.items()}


@pytest.mark.parametrize("write", [parquet, arrow, feather])
def test_class_names_come_from_the_file(write):
    content = write(dataset([*ROWS, ("No label.", "None.", None)]))
    pairs, reading = read(content)
    assert (pairs, reading.skipped) == (ROWS, 1)
    assert [pair[2] for pair in read(content, as_written=True)[0]] == list("201202")
    with pytest.raises(NlituneError, match="truncated or damaged"):
        read(content[:-40])


@pytest.mark.parametrize("write", [parquet, arrow])
def test_nested_columns_and_their_votes_have_names_too(write):
    text, votes = datasets.Value("string"), datasets.List(datasets.ClassLabel(names=ORDER))
    features = datasets.Features(pair={"premise": text, "hypothesis": text, "y": votes})
    records = [
        {"pair": {"premise": p, "hypothesis": h, "y": [ORDER.index(y), 0, ORDER.index(y)]}}
        for p, h, y in ROWS
    ]
    nested = datasets.Dataset.from_list(records, features)
    columns = {"premise": "pair.premise", "hypothesis": "pair.hypothesis", "label": "pair.y"}
    assert read(write(nested), columns=columns)[0] == ROWS
    found = parts(store_frames("mine", {"train": nested, "columns": columns}, Home.locate()))
    assert sorted(pair for part in found.values() for pair in part) == sorted(ROWS)


def test_a_mapping_by_number_may_merge_classes_and_may_not_swap_them():
    content, merged = parquet(dataset()), [(p, h, y.replace(C, N)) for p, h, y in ROWS]
    assert read(content, labels={"0": N, "1": N, "2": E})[0] == merged
    given = {"train": dataset(rows("a", 5)), "dev": dataset(), "labels": {1: N}}
    assert parts(store_frames("mine", given, Home.locate()))["dev"] == merged
    with pytest.raises(NlituneError, match=r'0 is "neutral", and the mapping .* "entailment"'):
        read(content, labels={"0": E, "1": N, "2": C})


def test_a_number_with_no_name_is_refused():
    table = dataset().data.table
    wrong = table.set_column(2, "label", pyarrow.array([0, 1, 2, 3, 0, 1]))
    pyarrow.feather.write_feather(wrong, "wrong")
    with pytest.raises(NlituneError, match="row 4: the label is 3, and only 3 classes"):
        read(Path("wrong").read_bytes())


def of_splits(**splits):
    return datasets.DatasetDict({name: dataset(given) for name, given in splits.items()})


def saved(given):
    given.save_to_disk("saved", num_shards=dict.fromkeys(given, 2))
    return dataset_from("saved", load_catalog())


def configured(given):
    given.save_to_disk("saved")
    return catalog_of('[datasets.mine]\nlanguage = "en"\nfile = "saved"').datasets["mine"]


def in_python(given):
    return store_frames("mine", given, Home.locate())


@pytest.mark.parametrize("give", [saved, configured, in_python])
def test_a_dataset_keeps_its_splits_and_names(give):
    splits = {"test": rows("c"), "train": rows("a"), "validation": rows("b")}
    found = parts(give(of_splits(**splits)))
    assert found == {"train": rows("a"), "dev": rows("b"), "test": rows("c")}


@pytest.mark.parametrize("give", [saved, in_python])
def test_rounds_are_joined_and_a_split_with_no_labels_is_taken_from_train(give, caplog):
    spec = give(
        of_splits(
            train_r1=rows("a", 5),
            train_r2=rows("b", 5),
            validation_matched=rows("c"),
            validation_mismatched=rows("d"),
            test_matched=[(p, h, None) for p, h, _ in ROWS],
            challenge=rows("e"),
        )
    )
    found, home = parts(spec), Home.locate()
    assert found["dev"] == rows("c") + rows("d")
    assert sorted(found["train"] + found["test"]) == sorted(rows("a", 5) + rows("b", 5))
    said = caplog.text + " ".join(read_splits(spec.anchored(home.root), home).warnings)
    assert "has no labels, so the test split is taken from train" in said
    assert '"challenge" is not used' in said


def test_a_selection_of_a_dataset_is_what_was_selected():
    chosen = dataset(rows("a", 2)).select(range(11, 5, -1))
    found = parts(in_python({"train": dataset(), "dev": chosen, "test": dataset(rows("c"))}))
    assert found["dev"] == rows("a", 2)[:5:-1]


def test_a_saved_folder_is_inspected_whole_or_by_split():
    saved(of_splits(train=rows("a", 2), validation=rows("b"), test=rows("c")))
    assert [split["pairs"] for split in inspect("saved")["splits"].values()] == [12, 6, 6]
    assert inspect("saved/test")["labels"] == inspect("saved", "validation")["labels"] == COUNTS
    with pytest.raises(NlituneError, match=r'no split "tset". Did you mean "test"'):
        inspect("saved", "tset")


def test_splits_whose_classes_differ_in_order_are_each_named_and_never_joined():
    other = dataset(rows("b"), [E, N, C])
    splits = {"train": dataset(rows("a")), "dev": other, "test": dataset(rows("c"))}
    assert parts(saved(datasets.DatasetDict(splits)))["dev"] == rows("b")
    with pytest.raises(NlituneError, match="has other columns than"):
        inspect("saved", "train+dev")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("dataset_dict.json", '{"splits": ["tr', "truncated or damaged"),
        ("dataset_dict.json", json.dumps({"splits": ["../train", "test"]}), "not a list of names"),
        ("dataset_dict.json", json.dumps({"splits": ["a", "test"]}), "has the splits a, test"),
        ("train/state.json", "{}", "not a list of names"),
        ("train/data-00001-of-00002.arrow", "", "is empty"),
    ],
)
def test_a_damaged_folder_is_refused(file, content, message):
    spec = saved(of_splits(train=rows("a"), test=rows("c")))
    Path("saved", file).write_text(content)
    with pytest.raises(NlituneError, match=message):
        parts(spec)


def test_a_folder_that_is_saved_again_is_read_again():
    spec = saved(of_splits(train=rows("a"), dev=rows("b"), test=rows("c")))
    assert len(load_corpus(spec, Home.locate()).splits["train"]) == 6
    dataset(rows("a", 2)).save_to_disk("saved/train", num_shards=2)
    assert len(load_corpus(spec, Home.locate()).splits["train"]) == 12


def test_a_hub_id_and_a_clone_are_read_through_the_library():
    """The library takes a folder of the id's name for the repository."""
    for split, mark in {"train": "a", "validation": "b", "test": "c"}.items():
        dataset(rows(mark)).to_parquet(f"owner/pairs/data/{split}-00000-of-00001.parquet")
    expected = {"train": rows("a"), "dev": rows("b"), "test": rows("c")}
    assert parts(dataset_from("owner/pairs", load_catalog())) == expected
    spec = catalog_of('[datasets.a]\nlanguage = "en"\nfile = "hf://owner/pairs"').datasets["a"]
    assert dataset_availability(spec, Home.locate()) == "download"
    assert parts(spec) == expected
    Path("owner").rename("gone")
    assert dataset_availability(spec, Home.locate()) == "downloaded"
    assert parts(dataset_from("owner/pairs", load_catalog())) == expected


def test_a_hub_id_names_a_config_and_a_revision_and_its_failure_is_explained(monkeypatch):
    def refuse(cache_dir, **which):
        raise ConnectionError(which)

    monkeypatch.setattr(datasets, "load_dataset", refuse)
    spec = dataset_from("nyu-mll/glue:rte@refs/pr/1", load_catalog())
    assert spec.name == "glue_rte"
    with pytest.raises(InputUnavailableError, match=r"'nyu-mll/glue'.*'rte'.*'refs/pr/1'"):
        parts(spec)
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputUnavailableError, match=r"nlitune\[datasets\]"):
        parts(spec)


@pytest.mark.parametrize("given", ["here/pairs", "absent/pairs.csv", "absent/a/b"])
def test_a_mistyped_path_is_no_hub_id(given):
    Path("here").mkdir()
    with pytest.raises(NlituneError, match="does not exist"):
        dataset_from(given, load_catalog())
