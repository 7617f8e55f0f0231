from pathlib import Path

import pytest

from nlitune.data.given import dataset_from
from nlitune.errors import NlituneError
from nlitune.specs.loading import load_catalog


def paths(data, **keys):
    dataset = dataset_from(data, load_catalog(), **keys)
    return dataset.name, {key: source.path for key, source in dataset.sources.items()}


def folder_of(*names):
    folder = Path("my data").absolute()
    folder.mkdir()
    for name in names:
        (folder / name).touch()
    return folder


def test_a_name_is_the_dataset_even_beside_a_folder_of_that_name():
    Path("sick").mkdir()
    assert dataset_from("sick", load_catalog()) == load_catalog().datasets["sick"]
    assert dataset_from("sick", load_catalog(), language="pt", text=None).language == "pt"


def test_a_file_never_takes_the_name_of_a_dataset():
    Path("sick.csv").touch()
    assert paths("sick.csv") == ("sick_own", {"file": Path("sick.csv").absolute()})


def test_a_folder_gives_its_split_files_in_any_letter_case():
    folder = folder_of("Train.csv.gz", "validation.jsonl", "README.md", "train_notes.txt")
    files = {"train": folder / "Train.csv.gz", "dev": folder / "validation.jsonl"}
    assert paths(folder) == paths("my data/") == ("my_data", files)


@pytest.mark.parametrize(
    ("names", "data", "message"),
    [
        (["dev.csv"], "my data", r"no file named train\.\*"),
        (["train.csv", "dev.csv", "val.csv"], "my data", "2 files for dev: dev.csv, val.csv"),
        ([], "sik", 'sik does not exist, and is no dataset. Did you mean "sick"'),
    ],
)
def test_what_names_no_one_dataset_is_refused(names, data, message):
    folder_of(*names)
    with pytest.raises(NlituneError, match=message):
        paths(data)
