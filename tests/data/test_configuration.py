from pathlib import Path

import pytest

from nlitune.errors import NlituneError
from tests.data.forms import catalog_of

NEW = '[datasets.mine]\nlanguage = "en"\nfile = "a.csv"\n'


def test_a_users_file_replaces_the_built_in_splits_and_the_reverse():
    datasets = catalog_of(
        '[datasets.rsnli]\nfile = "all.csv"\n[datasets.sick2014]\ntrain = "t.tsv"\n'
        '[datasets.assin2]\ndev = { path = "a.zip", member = "dev.xml" }'
    ).datasets
    assert list(datasets["rsnli"].sources) == ["file"]
    assert datasets["rsnli"].sample.train == 30_000
    assert datasets["sick2014"].sources.keys() == {"train"}
    assert datasets["sick2014"].split_column is None
    assert datasets["assin2"].train.url.endswith("assin2-train-only.xml")
    assert (datasets["assin2"].dev.path, datasets["assin2"].dev.url) == (Path.cwd() / "a.zip", None)


@pytest.mark.parametrize("language", ["EN", "En", "en_GB"])
def test_a_language_is_found_in_any_case(language):
    glove = catalog_of("").embeddings["glove"]
    assert glove.source(language) == glove.files["en"]


def test_one_language_is_overridden_and_the_other_kept():
    glove = catalog_of('[embeddings.glove]\nen = "g.txt"').embeddings["glove"]
    assert (glove.source("en").path, glove.source("en").member) == (Path.cwd() / "g.txt", None)
    assert glove.source("pt-BR").beside == ("vocab.txt",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NEW + "colums = {}", 'line 4: .*Did you mean "columns"'),
        (NEW + 'columns = { premis = "a" }', 'Did you mean "premise"'),
        (NEW + "sample = { tarin = 1 }", 'Did you mean "train"'),
        (NEW + 'dev = { path = "a", membre = "b" }', 'Did you mean "member"'),
        (NEW + 'train = "b.csv"', "cannot go with train"),
        (NEW + "split_fractions = [0.8, 0.2, 0.2]", "line 4: .*add up to 1"),
        (NEW + 'text = "words"', "line 4: .*'letters'"),
        (NEW + 'encoding = "hex"', 'line 4: .*encoding "hex" is unknown'),
        (NEW + 'substitutions = { a = "b c" }', "one word to one"),
        ('[datasets.mine]\nlanguage = "en"', "needs file"),
        ('[datasets.sick]\nfile = { url = "file:///a" }', "must start with http"),
        ("[embeddings.glove]\nnormalise = true", 'line 2: .*Did you mean "normalize"'),
        ('[embeddings.mine]\nfile = "a.vec"', "Name a file for each language"),
        ("[embeddings.mine]\ntrain = { dimensions = 5 }", 'Did you mean "dimension"'),
    ],
)
def test_a_mistake_is_explained(text, message):
    with pytest.raises(NlituneError, match=message):
        catalog_of(text)


def test_a_dataset_that_is_like_another_follows_its_files_key_by_key():
    own_files = '[datasets.assin2]\ntrain = "t.xml"\n'
    clean = catalog_of(own_files).datasets["assin2clean"]
    assert (clean.train.path, clean.language) == (Path.cwd() / "t.xml", "pt")
    assert clean.remove_leaks
    changed = catalog_of('[datasets.assin2clean]\ntext = "numbers"').datasets["assin2clean"]
    assert (changed.remove_leaks, changed.text) == (True, "numbers")
    theirs = catalog_of(NEW.replace("mine", "assin2clean")).datasets["assin2clean"]
    assert (theirs.remove_leaks, list(theirs.sources)) == (True, ["file"])
    with pytest.raises(NlituneError, match='like = "a" names no dataset'):
        catalog_of('[datasets.a]\nlike = "b"\n[datasets.b]\nlike = "a"')
