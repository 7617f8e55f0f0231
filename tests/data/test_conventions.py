"""The columns and labels of the well-known corpora, and two columns for one role."""

import pytest

from nlitune.data import corpus
from nlitune.data.corpora.conventions import SPELLINGS
from nlitune.data.corpora.pairs import read_pairs
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from tests.data.ecosystem import ORDER, ROWS, C, E, N, lines, read
from tests.data.forms import save, table

SHAPES = {
    "anli": lambda p, h, y: {"context": p, "hypothesis": h, "label": y[0], "model_label": "n"},
    "chaosnli": lambda p, h, y: {
        "label_counter": {y[0]: 90, "x": 10},
        "majority_label": y[0],
        "example": {"uid": "1", "premise": p, "hypothesis": h},
        "old_label": "e",
    },
    "mnli": lambda p, h, y: {
        "annotator_labels": [N],
        "gold_label": y,
        "sentence1": p,
        "sentence1_parse": "(S)",
        "sentence2": h,
    },
    "scitail": lambda p, h, y: {
        "answer": "reject" if y == N else "heat",
        "question": "Why?",
        "sentence1": p,
        "sentence2": h,
        "gold_label": y.replace(E, "entails"),
    },
    "xnli": lambda p, h, y: {"premise": p, "hypo": h, "label": y.replace(C, "contradictory")},
    "wanli": lambda p, h, y: {"premise": p, "hypothesis": h, "gold": y, "genre": "generated"},
    "fever": lambda p, h, y: {"claim": h, "evidence_sentence": p, "evidence": [[1]], "label": y},
    "vitaminc": lambda p, h, y: {"claim": h, "evidence": p, "gold_label": y},
    "nli-fever": lambda p, h, y: {"query": h, "context": p, "label": y},
    "boolq": lambda p, h, y: {"question": h, "passage": p, "label": y},
    "mrpc": lambda p, h, y: {"Quality": y, "#1 ID": 1, "#1 String": p, "#2 String": h},
    "qqp": lambda p, h, y: {"qid1": 1, "question1": p, "question2": h, "is_duplicate": y},
    "all nested": lambda p, h, y: {"pair": {"premise": p, "hypothesis": h, "label": y}},
    "numbers and names": lambda p, h, y: {
        "text1": p,
        "text2": h,
        "label": ORDER.index(y),
        "label_text": y,
    },
    "two that agree": lambda p, h, y: {
        **{"premise": p, "hypothesis": h, "sentence1": f" {p}", "sentence2": h},
        **{"gold_label": y.upper(), "label": y[0], "class": ORDER.index(y)},
    },
    "names with other uses": lambda p, h, y: {
        **{"text": f"{p} {h}", "premise": p, "hypothesis": h, "label": y},
        **{"entailment": 0.5, "quality": "good", "source": {"premise": "a", "hypothesis": "b"}},
    },
}


def flat(record, start=""):
    cells = {}
    for key, value in record.items():
        cells |= flat(value, f"{key}.") if isinstance(value, dict) else {start + key: value}
    return cells


@pytest.mark.parametrize("shape", SHAPES)
def test_a_corpus_is_read_with_no_option(shape):
    records = [SHAPES[shape](*row) for row in ROWS]
    assert read(lines(records))[0] == ROWS
    if shape != "fever":  # in a table, its list of evidence is text
        rows = [flat(record).values() for record in records]
        tsv = table(rows, header=list(flat(records[0])), delimiter="\t", encoding="utf-8-sig")
        assert read(tsv)[0] == ROWS


def labelled(*labels):
    return table([(f"Premise {at}.", "It is so.", label) for at, label in enumerate(labels)])


@pytest.mark.parametrize(
    ("written", "mapping", "names"),
    [
        ([C, "contradictory", E, "other"], {}, [C, C, E, "other"]),
        (["consistent", "contradictory"], {}, ["consistent", "contradictory"]),
        (["a", "c", "e"], {}, ["a", "c", "e"]),
        (["c", "n"], {}, ["c", "n"]),
        (["e", "n", "c"], {"e": "yes", N: "no", C: "no"}, ["yes", "no", "no"]),
    ],
)
def test_a_spelling_is_changed_only_among_nli_labels(written, mapping, names):
    assert [pair[2] for pair in read(labelled(*written), labels=mapping)[0]] == names


def test_a_label_of_one_corpus_is_none_in_another():
    with pytest.raises(NlituneError, match="no column is recognised as the label"):
        read("premise,hypothesis,quality,y\na,b,good,yes\n")


def with_gold(golds):
    rows = zip(ROWS, golds, strict=True)
    return [{"premise": p, "hypothesis": h, "label": y, "gold": gold} for (p, h, y), gold in rows]


@pytest.mark.parametrize(
    ("golds", "line"),
    [([E, N, C, E, C, E], 5), ([E, "-", C, E, N, E], 2), ([0, 1, 2, 0, 1, 1], 1), ("xyzxyx", 1)],
)
def test_two_label_columns_that_differ_are_refused_until_one_is_chosen(golds, line):
    content = lines(with_gold(golds))
    with pytest.raises(NlituneError, match=f'line {line}: .*"label" or "gold".*label=gold'):
        read(content)
    assert read(content, columns={"label": "label"})[0] == ROWS
    assert read(content, as_written=True)[0] == ROWS
    chosen = [pair[2] for pair in read(content, columns={"label": "gold"})[0]]
    assert chosen == [str(gold) for gold in golds if gold != "-"]


def test_a_second_label_is_noticed_however_late_it_comes():
    records = [{"premise": "a", "hypothesis": "b", "label": y} for y in [E, N] * 100]
    with pytest.raises(NlituneError, match=r"line 201: .* they differ"):
        read(lines([*records, records[0] | {"gold": C}]))


def test_pairs_to_predict_need_no_choice_of_label():
    file = read_pairs(save(lines(with_gold([N] * 6))), needs_labels=False)
    assert [pair[:3] for pair in file.pairs] == [(p, h, "") for p, h, _ in ROWS]
    assert "they differ" in file.reading.warnings[0]


@pytest.mark.parametrize(
    ("header", "role", "chosen"),
    [
        ("premise,hypothesis,sentence1,sentence2", "premise", "sentence1"),
        ("evidence_sentence,claim,evidence,x", "premise", "evidence"),
        ("premise,hypothesis,hypo,x", "hypothesis", "hypo"),
        ("a.premise,a.hypothesis,b.premise,b.hypothesis", "premise", "b.premise"),
    ],
)
def test_two_columns_for_a_sentence_are_refused_until_one_is_chosen(header, role, chosen):
    content = f"{header},label\none,two,three,two,yes\n"
    with pytest.raises(NlituneError, match=f"line 2: the {role} could be .* {role}={chosen},"):
        read(content)
    assert "three" in read(content, columns={role: chosen})[0][0]


def test_as_written_changes_no_label():
    content = labelled("e", "n", "contradictory")
    assert [pair[2] for pair in read(content, as_written=True)[0]] == ["e", "n", "contradictory"]


def test_a_cached_corpus_does_not_outlive_the_conventions(monkeypatch):
    file = save(labelled(*[E, "refutes"] * 20))
    dataset, home = DatasetSpec(name="mine", language="en", file=file), Home.locate()
    assert corpus.load_corpus(dataset, home).label_names == (E, "refutes")
    monkeypatch.setitem(SPELLINGS, "refutes", C)
    assert corpus.load_corpus(dataset, home).label_names == (C, E)
