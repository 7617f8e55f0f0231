import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import load_facebook_vectors, save_facebook_model
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from nlitune.data.files import InputFile
from nlitune.data.vectors.reading import read_vectors
from nlitune.errors import NlituneError
from tests.data.forms import WRAPPERS, binary_vectors, save, text_vectors

ROWS = {"cat": [0.5, 0.25, -1.0], "Maçã": [1.0, 2.0, 3.0], "7": [0.0, 0.125, 8.0]}
FORMS = {
    "text": text_vectors,
    "no header": lambda rows: text_vectors(rows, header=False),
    "binary": binary_vectors,
    "binary without newlines": lambda rows: binary_vectors(rows, end=b""),
    "windows": lambda rows: b"\xef\xbb\xbf" + text_vectors(rows).replace(b"\n", b" \r\n"),
    "tabs": lambda rows: text_vectors(rows, header=False).replace(b" ", b"\t"),
    "double spaces": lambda rows: text_vectors(rows).replace(b" ", b"  "),
    "no last newline": lambda rows: text_vectors(rows)[:-1],
}


def read(content, **options):
    return read_vectors(InputFile(save(content)), **options)


def as_dict(vectors):
    return dict(zip([*vectors.words, *vectors.composed], vectors.matrix.tolist(), strict=True))


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=30)
@given(
    rows=st.integers(2, 5).flatmap(
        lambda width: st.dictionaries(
            st.text("aB1.ç日\xa0\u2028", min_size=1, max_size=4),
            st.lists(st.floats(-8, 8, width=32), min_size=width, max_size=width),
            min_size=1,
        )
    )
)
def test_any_rows_survive_a_round_trip(form, rows):
    vectors = read(FORMS[form](rows))
    assert (as_dict(vectors), vectors.warnings) == (rows, [])


@pytest.mark.parametrize("form", ["text", "binary"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_are_known_by_content(form, wrapper):
    assert as_dict(read(WRAPPERS[wrapper](FORMS[form](ROWS)))) == ROWS


@pytest.mark.parametrize("binary", [False, True])
def test_a_file_of_many_buffers_matches_gensim(binary):
    written = KeyedVectors(300)
    matrix = np.random.default_rng(0).normal(size=(2000 if binary else 100, 300))
    written.add_vectors([f"w{row}" for row in range(len(matrix))], matrix)
    written.save_word2vec_format("v", binary=binary)
    vectors = read_vectors(InputFile(Path("v")))
    assert vectors.words == written.index_to_key
    np.testing.assert_array_equal(vectors.matrix, written.vectors)


@pytest.mark.parametrize("form", ["text", "binary"])
def test_only_the_wanted_or_first_rows_are_kept(form):
    some = read(FORMS[form](ROWS), wanted={"maçã", "dog"})
    assert (as_dict(some), some.total) == ({"Maçã": ROWS["Maçã"]}, 3)
    first = read(FORMS[form](ROWS)[:-8], first=2, read_on=False)
    assert (first.words, first.warnings) == (["cat", "Maçã"], [])
    assert read(FORMS[form](ROWS), first=0, read_on=False).matrix.shape == (0, 3)


@pytest.mark.parametrize("header", [True, False])
def test_tokens_may_hold_spaces_or_be_white_space(header):
    odd = [". . .", "route 66", "\xa0", "\u2028", " "]
    rows = {word: [float(at), 1.0, 2.0] for at, word in enumerate(odd)} | ROWS
    assert as_dict(read(text_vectors(rows, header))) == rows


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (b"3 2\ncat 1 2\ndog 3 4\ncat 5 6\n", "a word is repeated"),
        (b"9 2\ncat 1 2\ndog 3 4\n", "counts 9 words, and the file has 2. It may be truncated"),
        (b"3 2\ncat 1 2\nowl 5 6 7\ndog 3 4\n", "an extra number"),
        (b"1 2\ncat 1 2\ndog 3 4\n", "counts 1 words, and the file has 2"),
        (
            binary_vectors({"cat": [1, 2], "dogX": [0, 0], "dog": [3, 4]}, b"").replace(
                b"X", b"\xc3"
            ),
            "cut inside a character",
        ),
    ],
)
def test_small_faults_load_with_a_warning(content, warning):
    vectors = read(content, wanted={"cat", "dog"})
    assert as_dict(vectors) == {"cat": [1, 2], "dog": [3, 4]}
    assert warning in vectors.warnings[0]


REFUSALS = {
    "truncated: it ends in line 3": b"3 3\ncat 0.1 0.2 0.3\ndog 1.0 1.1",
    "truncated: it ends in line 2": b"3 3\ncat 0.1 0.2 0.3",
    "truncated: it ends in row 3": binary_vectors(ROWS)[:-5],
    "truncated: it has a header": b"3 3\n",
    "truncated: it ends early": gzip.compress(text_vectors(ROWS))[:-9],
    "line 2: .* 3 numbers, and found fewer": b"2 3\ndog 1.0 1.1\ncat 0.1 0.2 0.3\n",
    "line 3: .* 2 numbers, and found more": b"2 2\ncat 0.1 0.2\ndog 1.0 1.1 1.2\n",
    "line 1: the header says 2 numbers, and rows have 3": b"2 2\ncat 1 2 3\ndog 1 2 3\n",
    'line 2: "cat" is not followed by 2 numbers': b"1 2\ncat 0,1 0,2\n",
    'line 1: the vector of "cat" is not finite': b"cat nan 1\n",
    "dimensions; the limits are": b"1 99999999999\ncat 1\n",
    "no format of word vectors": b"premise,hypothesis,label\n",
    "CR alone": text_vectors(ROWS).replace(b"\n", b"\r"),
    "UTF-16": text_vectors(ROWS).decode().encode("utf-16"),
    "HTML page": b"<html><head><title>403</title>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_fault_is_named_even_in_a_row_that_is_not_wanted(message):
    with pytest.raises(NlituneError, match=f"input.*{message}"):
        read(REFUSALS[message], wanted={"cat"})


@pytest.fixture(scope="module")
def fasttext_file(tmp_path_factory):
    text = [["the", "cat", "comeu", "maçã", "banana", "Paris"]] * 5
    model = FastText(text, vector_size=8, min_count=1, bucket=50, min_n=2, max_n=4, workers=1)
    path = tmp_path_factory.mktemp("fasttext") / "model.bin"
    save_facebook_model(model, str(path))
    return path


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_fasttext_words_and_subwords_match_gensim(fasttext_file, wrap):
    expected = load_facebook_vectors(fasttext_file)
    vectors = read(wrap(fasttext_file.read_bytes()), wanted={"banana", "maçã", "maçãs", "kitten"})
    assert (set(vectors.words), vectors.composed) == ({"banana", "maçã"}, ["kitten", "maçãs"])
    for word, vector in as_dict(vectors).items():
        np.testing.assert_allclose(vector, expected[word], atol=1e-6)
    first = read(fasttext_file.read_bytes(), first=2, read_on=False)
    assert first.words == expected.index_to_key[:2]
    np.testing.assert_allclose(first.matrix, expected.vectors[:2], atol=1e-6)


def test_fasttext_of_before_the_magic_number_matches_gensim(fasttext_file):
    new = fasttext_file.read_bytes()
    flag = new.index(struct.pack("<?2q", False, 6 + 50, 8))  # the matrix is not quantised
    old = save(new[8:84] + new[92:flag] + new[flag + 1 :], "old.bin")
    expected = load_facebook_vectors(old)
    vectors = read_vectors(InputFile(old), wanted={"cat", "kitten"})
    np.testing.assert_allclose(vectors.matrix, expected[["cat", "kitten"]], atol=1e-6)


@pytest.mark.parametrize("size", [30, 100, 1000])
def test_a_truncated_fasttext_model_is_refused(fasttext_file, size):
    with pytest.raises(NlituneError, match="truncated"):
        read(fasttext_file.read_bytes()[:size], wanted={"cat"})


def test_safetensors_take_their_words_from_the_file_beside():
    save_file({"embeddings": np.array(list(ROWS.values()), np.float32)}, "embeddings.safetensors")
    with pytest.raises(NlituneError, match="needs its words"):
        read_vectors(InputFile(Path("embeddings.safetensors")))
    save("\r\n".join(ROWS) + "\r\n", "vocab.txt")
    assert as_dict(read_vectors(InputFile(Path.cwd()))) == ROWS
    with pytest.raises(NlituneError, match="truncated"):
        read(Path("embeddings.safetensors").read_bytes()[:-4])
    save("cat\n", "vocab.txt")
    with pytest.raises(NlituneError, match=r"has 3 rows, .* has 1 lines"):
        read_vectors(InputFile(Path("embeddings.safetensors")))
