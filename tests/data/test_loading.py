import gzip
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nlitune.data.embedding import first_rows
from nlitune.data.loading import load_data
from nlitune.data.sources import dataset_availability, embedding_availability
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from tests.data.forms import (
    binary_vectors,
    catalog_of,
    json_lines,
    load,
    save,
    sentences,
    table,
    text_vectors,
)

TRAIN = [("The cat.", "A cat!", "yes"), ("Paris", "teh dog", "no"), ("42", "the zebra", "no")]
HELD = [("the dog", "Paris", "no"), ("a cat", "the cat", "yes")]
VECTORS = {"the": [3, 4], "Paris": [0, 2], "cat": [1, 0], "dog": [0, 1], "a": [0, 3], "owl": [6, 8]}
CONFIG = """
[embeddings.mine]
en = "vectors"
[datasets.other]
language = "en"
file = "other"
[datasets.mine]
language = "en"
train = "train"
dev = "held"
test = "held"
text = "letters"
remove_leaks = false
"""


@pytest.fixture(autouse=True)
def files(isolated, caplog):
    caplog.set_level(logging.INFO, "nlitune")
    save(table(TRAIN), "train")
    save(table(HELD), "held")
    save(table([("owl", "cat " * at, f"c{at % 2}") for at in range(1, 11)]), "other")
    save(text_vectors(VECTORS), "vectors")


def reads(caplog):
    return caplog.text.count("Reading the dataset"), caplog.text.count("Reading the vectors")


def fingerprints(data):
    return data.corpus_fingerprint, data.vectors_fingerprint


def test_words_labels_and_vectors():
    data = load(CONFIG + 'substitutions = { teh = "the" }')
    assert sentences(data, data.train.premises) == ["the cat", "paris", ""]
    assert sentences(data, data.train.hypotheses) == ["a cat", "teh dog", "the zebra"]
    assert [data.label_names[at] for at in data.dev.labels] == ["no", "yes"]
    assert dict(zip(data.words, data.vectors.tolist(), strict=True)) == {
        **{word: VECTORS[word] for word in ("the", "cat", "dog", "a")},
        **{"": [0, 0], "zebra": [0, 0], "paris": [0, 2], "teh": [3, 4]},
    }
    assert data.coverage == pytest.approx(22 / 23)
    assert data.mean_vector_length == pytest.approx((5 + 2 + 1 + 1 + 3 + 5) / 6)


def test_warnings_are_returned_and_not_logged(caplog):
    save(text_vectors({"cat": [1, 0]}), "vectors")
    warnings = "\n".join(load(CONFIG).warnings)
    assert "1 of the 2 dev pairs leak from train (0 the same, 1 with the sentences" in warnings
    assert "2 of the 2 test pairs leak from dev (2 the same, 0 with" in warnings
    assert (
        'Low coverage: mine has vectors for 26.1% of the tokens of mine, and lacks "the"'
        in warnings
    )
    assert "1 of its sentences have no word" in warnings
    assert "leak" not in caplog.text


def test_unspaced_text_gets_a_hint():
    rows = [("一只狗在街上跑", "一只动物在外面", "yes"), ("一个人在看书", "没有人在看书", "no")]
    save(table(rows), "train"), save(table(rows), "held")
    assert any('text = "standard"' in each for each in load(CONFIG, embedding="trained").warnings)


def test_normalisation_applies_to_the_corpus_and_the_first_rows():
    config = CONFIG.replace('en = "vectors"', 'en = "vectors"\nnormalize = true')
    data = load(config)
    assert data.vectors[data.words.index("the")].tolist() == pytest.approx([0.6, 0.8])
    rows = first_rows(catalog_of(config).embeddings["mine"], "en", Home.locate(), 2)
    assert rows.words == ["the", "Paris"]
    np.testing.assert_allclose(rows.matrix, [[0.6, 0.8], [0, 1]])


def test_fingerprints_follow_content_and_not_files():
    before = fingerprints(load(CONFIG))
    save(gzip.compress(json_lines(TRAIN)), "moved")
    save(binary_vectors(VECTORS | {"unused": [1, 1]}), "vectors")
    assert fingerprints(load(CONFIG.replace('"train"', '"moved"'))) == before
    save(text_vectors(VECTORS | {"cat": [2, 0]}), "vectors")
    save(table([*TRAIN[:2], (*TRAIN[2][:2], "yes")]), "train")
    assert not set(fingerprints(load(CONFIG))) & set(before)


def test_a_changed_file_or_setting_is_noticed(caplog):
    load(CONFIG), load(CONFIG)
    assert reads(caplog) == (1, 1)
    assert "42" in load(CONFIG.replace("letters", "numbers")).words
    save(table(TRAIN).replace(b"zebra", b"horse"), "train")
    assert "horse" in load(CONFIG).words


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-50], lambda b: b.replace(b"cat", b"cot")]
)
def test_a_damaged_cache_is_rebuilt(damage, caplog):
    before = load(CONFIG)
    for path in Home.locate().cache.rglob("*.npz"):
        path.write_bytes(damage(path.read_bytes()))
    after = load(CONFIG)
    assert (after.words, fingerprints(after)) == (before.words, fingerprints(before))
    assert reads(caplog) == (2, 2)


def test_one_pass_over_the_vectors_serves_several_corpora(caplog):
    load(CONFIG, others=[catalog_of(CONFIG).datasets["other"]])
    other = load(CONFIG, "other")
    assert other.vectors[other.words.index("owl")].tolist() == [6, 8]
    assert reads(caplog) == (2, 1)


def test_rows_of_earlier_corpora_stay_cached(caplog):
    first = load(CONFIG)
    load(CONFIG, "other")
    assert fingerprints(load(CONFIG)) == fingerprints(first)
    assert reads(caplog) == (2, 2)


def test_workers_that_start_together_read_once(caplog):
    catalog, home = catalog_of(CONFIG), Home.locate()
    job = (load_data, catalog.datasets["mine"], catalog.embeddings["mine"], home)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(*job) for _ in range(4)]
    assert len({fingerprints(future.result()) for future in futures}) == 1
    assert reads(caplog) == (1, 1)


def test_a_cache_hit_imports_nothing_heavy():
    load(CONFIG), load(CONFIG, embedding="trained")
    script = """
import sys
from nlitune.specs.loading import load_catalog
from nlitune.data.loading import load_data
from nlitune.home import Home
catalog = load_catalog()
for name in ("mine", "trained"):
    load_data(catalog.datasets["mine"], catalog.embeddings[name], Home.locate())
print({"gensim", "nltk", "torch", "pandas", "scipy"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(("algorithm", "spells"), [("word2vec", False), ("fasttext", True)])
def test_trained_vectors_see_only_the_training_split(algorithm, spells):
    config = f'{CONFIG}[embeddings.own]\ntrain = {{ algorithm = "{algorithm}", dimension = 8 }}'
    before = load(config, embedding="own")
    save(table([*HELD, ("zebras", "the cat", "no")]), "held")
    after = load(config, embedding="own")
    assert after.words == (*before.words, "zebras")
    np.testing.assert_array_equal(after.vectors[:-1], before.vectors)
    assert before.vectors[1:].any(axis=1).all()
    assert after.vectors[-1].any() == spells


def test_what_is_absent_is_named_with_the_lines_that_mend_it():
    with pytest.raises(InputUnavailableError, match=r'\[embeddings.mine\]\n +fa = "path/to/'):
        load(CONFIG.replace('language = "en"', 'language = "fa"'))
    Path("held").unlink()
    with pytest.raises(InputUnavailableError, match=r"(?s)held does not exist.*\[datasets.mine\]"):
        load(CONFIG)


def test_vectors_that_share_no_word_with_the_corpus_are_refused():
    save(text_vectors({"gato": [1, 0]}), "vectors")
    with pytest.raises(NlituneError, match="has none of the words"):
        load(CONFIG)


def test_availability():
    catalog, home = catalog_of(CONFIG), Home.locate()
    Path("other").unlink()
    assert [dataset_availability(catalog.datasets[n], home) for n in ("mine", "other", "snli")] == [
        "local",
        f"missing: {Path('other').absolute()}",
        "download (94.6 MB)",
    ]
    assert (
        embedding_availability(catalog.embeddings["fasttext"], "en-GB", home) == "download (1.3 GB)"
    )
    assert embedding_availability(catalog.embeddings["mine"], "pt", home) == "none for pt"


@pytest.mark.parametrize(
    ("dataset", "embedding", "sizes", "width", "length"),
    [
        ("assin2", "fasttext", [6065, 500, 2448], 300, 29.5),
        ("sick", "glove", [6318, 1564, 1958], 100, 5.0),
        ("sick2014", "word2vec", [4401, 495, 4906], 300, 1.0),
        ("rsnli", "fasttext", [29747, 5000, 5000], 300, 6.6),
    ],
)
def test_real_files_match_their_published_sizes(
    shared_data, dataset, embedding, sizes, width, length
):
    catalog = load_catalog(shared_data / "nlitune.toml")
    data = load_data(catalog.datasets[dataset], catalog.embeddings[embedding], Home.locate())
    assert [len(data.train), len(data.dev), len(data.test)] == sizes
    assert data.vectors.shape[1] == width
    assert data.mean_vector_length == pytest.approx(length, rel=0.1)
    assert data.coverage > 0.85
