import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tokenize import word_tokenize

import nlitune
from nlitune.data.lookup import Lookup
from nlitune.data.text import Tokenizer
from nlitune.errors import NlituneError
from nlitune.specs.datasets import TextSettings
from tests.data.forms import catalog_of, save, table, text_vectors


@pytest.mark.parametrize(
    ("rule", "sentence", "words"),
    [
        ("letters", "The man's 2 T-shirts cannot fit!", "the man s t shirts can not fit"),
        ("letters", unicodedata.normalize("NFD", "A AVÓ lê; maçã."), "a avó lê maçã"),
        ("letters", "लड़की किताब पढ़ती है।", "लड़की किताब पढ़ती है"),
        ("letters", "او کتاب می\u200cخوانَد.", "او کتاب می\u200cخوانَد"),
        ("letters", "co\xadoperate\xa0now ❤\ufe0f", "cooperate now"),
        ("standard", "Route 66 cannot fit 猫2匹; กิน!", "route 66 can not fit 猫 2 匹 กิ น"),
        ("numbers", "3.5 kg, 1,000 mp3s; 4.", "3.5 kg 1,000 mp3s 4"),
        ("tokenized", "Do n't  stop , U.S.", "do n't stop , u.s."),
        ("characters", "猫がiPhone12を見る。コーヒー", "猫 が iphone12 を 見 る コ ー ヒ ー"),
    ],
)
def test_rules(rule, sentence, words):
    expected = unicodedata.normalize("NFC", words).split()
    assert Tokenizer(TextSettings(text=rule))(sentence) == expected


PIECES = [
    "cannot",
    "Gonna",
    "wanna",
    "lemme",
    "'tis",
    "d'ye",
    "É",
    "a",
    " ",
    " ",
    ".",
    "-",
    "9",
    '"',
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_letters_is_the_thesis_rule_applied_to_the_whole_sentence(sentence):
    cleaned = "".join(c if c.isalpha() else " " for c in sentence).lower()
    words = Tokenizer(TextSettings(text="letters"))(sentence)
    assert words == word_tokenize(cleaned, preserve_line=True)


def test_only_the_built_in_datasets_drop_numbers():
    own = '[datasets.mine]\nlanguage = "en"\nfile = "a"\n[datasets.sick]\nfile = "my-copy"'
    words = {name: Tokenizer(each)("3 猫和狗") for name, each in catalog_of(own).datasets.items()}
    assert words.pop("mine") == ["3", "猫", "和", "狗"]
    assert list(words.values()) == [["猫和狗"]] * 6


def test_a_task_that_only_numbers_decide_is_learnt():
    labels = {3: "yes", 7: "no"}
    rows = [(f"box {at}", f"it is {n}", labels[n]) for at in range(100) for n in labels]
    save(table(rows), "pairs.csv")
    save(text_vectors({"box": [1, 1], "it": [0, 1], "3": [1, 0], "7": [-1, 0]}), "vectors")
    catalog_of('[datasets.d]\nlanguage = "en"\nfile = "pairs.csv"\n[embeddings.v]\nen = "vectors"')
    space = {"learning_rate": 2e-2, "hidden_size": 16, "batch_size": 16}
    run = nlitune.optimize("d-concat-v", space=space, max_epochs=3, engine="reference")
    assert run.winners["test_accuracy"][0] > 0.9


def test_settings_survive_json():
    stored = json.dumps(TextSettings(text="numbers", lowercase=False).model_dump())
    assert Tokenizer(TextSettings(**json.loads(stored)))("Route 66!") == ["Route", "66"]


def test_a_sentence_past_the_limit_is_refused():
    with pytest.raises(NlituneError, match="10,001 words"):
        Tokenizer(TextSettings())("a " * 10_001)


def test_lookup_tries_the_word_then_other_cases_then_substitutions():
    lookup = Lookup(
        ["Apple", "APPLE", "apple", "iPhone", "IPHONE"],
        {"aple": "apple", "iphone": "apple", "fone": "iphone"},
    )
    words = ["apple", "APPLE", "aPPle", "iphone", "Aple", "fone", "pear", ""]
    assert lookup.rows(words) == [2, 1, 0, 3, 2, 3, None, None]
