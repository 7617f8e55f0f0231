import pytest

from nlitune.data.corpus import count_leaks, load_corpus
from nlitune.data.given import dataset_from
from nlitune.data.splits import read_splits
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.loading import load_catalog
from tests.data.forms import NAMES, catalog_of, json_lines, save, table

KEEP = "remove_leaks = false\n"
ROWS = [(f"p{at}", f"h{at}", ("yes", "no")[at % 2]) for at in range(100)]


def splits(keys="", **files):
    lines = [f'{key} = "{save(content, key).name}"' for key, content in files.items()]
    catalog = catalog_of("\n".join(["[datasets.mine]", 'language = "en"', keys, *lines]))
    return read_splits(catalog.datasets["mine"], Home.locate())


def premises(found):
    return {name: {pair.premise for pair in part.pairs} for name, part in found.parts.items()}


def sizes(found):
    return [len(part.pairs) for part in found.parts.values()]


def labelled(*labels):
    return table([(f"p{at}", f"h{at}", label) for at, label in enumerate(labels)])


def test_one_file_is_divided_by_seed_whatever_its_order():
    found = splits(file=table(ROWS))
    assert sizes(found) == [80, 10, 10]
    assert set.union(*premises(found).values()) == {row[0] for row in ROWS}
    assert premises(splits(file=json_lines(ROWS[::-1]))) == premises(found)
    assert premises(splits("split_seed = 1", file=table(ROWS))) != premises(found)
    assert sizes(splits("split_fractions = [0.64, 0.16, 0.2]", file=table(ROWS))) == [64, 16, 20]


def test_swapped_pairs_stay_in_one_split():
    found = splits(file=table(ROWS + [(h, p, label) for p, h, label in ROWS]))
    for name, part in found.parts.items():
        assert {pair.hypothesis for pair in part.pairs} == premises(found)[name]


def test_a_group_column_keeps_its_values_apart_whichever_column_is_reported():
    rows = [(*row, at // 5, at % 7) for at, row in enumerate(ROWS)]
    found = splits('group_column = "story"', file=table(rows, header=(*NAMES, "story", "day")))
    stories = [{int(name[1:]) // 5 for name in part} for part in premises(found).values()]
    assert list(map(len, stories)) == [16, 2, 2]
    again = read_splits(load_catalog().datasets["mine"], Home.locate(), group_column="day")
    assert premises(again) == premises(found)
    assert all(int(p.group) == int(p.premise[1:]) % 7 for p in again.parts["test"].pairs)


def test_no_test_pair_of_snli_shares_a_premise_with_training(shared_data):
    dataset = dataset_from(shared_data / "snli" / "snli_1.0_dev.jsonl.gz", load_catalog())
    found = read_splits(dataset, Home.locate())
    train, dev, test = premises(found).values()
    assert not train & dev | train & test | dev & test
    assert sizes(found) == pytest.approx([7874, 984, 984], abs=10)


def test_assin2_trains_on_none_of_its_dev_pairs(shared_data):
    dataset = load_catalog(shared_data / "nlitune.toml").datasets["assin2"]
    assert count_leaks(dataset, Home.locate()) == {"dev": 0, "test": 0}
    assert count_leaks(dataset.under({"remove_leaks": False}), Home.locate())["dev"] == 403


def test_a_split_with_no_file_is_taken_from_train():
    found = splits(train=table(ROWS[:90]), test=table(ROWS[90:]))
    assert sizes(found) == [80, 10, 10]
    assert premises(found)["test"] == {row[0] for row in ROWS[90:]}


def test_a_column_names_the_splits_only_on_request():
    names = ["TRAIN"] * 70 + ["validation"] * 20 + ["Test"] * 10
    rows = [(*row, name) for row, name in zip(ROWS, names, strict=True)]
    content = table(rows, header=(*NAMES, "Split"))
    assert sizes(splits('split_column = "split"', file=content)) == [70, 20, 10]
    assert 'split_column = "Split"' in splits(file=content).warnings[0]
    with pytest.raises(NlituneError, match='line 92: the split "tset"'):
        splits('split_column = "split"', file=content.replace(b"Test", b"tset"))


def test_a_sample_prefers_pairs_that_five_people_labelled():
    rows = [(*row, ["yes"] * (5 if at < 20 else 1)) for at, row in enumerate(ROWS)]
    content = json_lines(rows, (*NAMES, "annotator_labels"))
    found = splits(
        KEEP + "sample = { train = 30, dev = 10, test = 500 }",
        train=content,
        dev=content,
        test=content,
    )
    best = {row[0] for row in ROWS[:20]}
    assert sizes(found) == [30, 10, 100]
    assert premises(found)["dev"] < best < premises(found)["train"]
    assert "wants 500 test pairs, and takes all 100" in found.warnings[0]


def test_labels_go_by_name_and_numbers_stay_their_own():
    found = splits(KEEP, train=labelled(10, 2, "2.0", 0), dev=labelled(0, 10), test=labelled(2, 0))
    assert found.label_names == ("0", "2", "10")
    assert [pair.label for pair in found.parts["train"].pairs] == ["10", "2", "2", "0"]


def test_a_mapping_renames_merges_and_skips():
    mapping = KEEP + 'labels = { 0 = "No", 1 = "yes", -1 = "no", unsure = "-" }'
    found = splits(
        mapping, train=labelled(0, 1, -1, "YES", "unsure"), dev=labelled(0, 1), test=labelled(1, 0)
    )
    assert [pair.label for pair in found.parts["train"].pairs] == ["no", "yes", "no", "yes"]
    assert found.skipped == 1


def test_skipped_rows_are_counted_and_located():
    extra = [("a", "b", "-"), ("a", "b", -1), ("a", "b", ""), ("", "b", "yes")]
    found = splits(file=table(ROWS + extra))
    assert (sum(sizes(found)), found.skipped) == (100, 4)
    assert "3 of 104 pairs for having no label, the first at line 102" in found.warnings[0]
    assert "1 of 104 pairs for having a blank sentence, the first at line 105" in found.warnings[1]


@pytest.mark.parametrize("stray", ["entailement", "nuetral", "entail", "4.5", "a man waves at us"])
def test_a_slip_is_refused_until_it_is_mapped(stray):
    content = labelled(*["entailment", "neutral"] * 10, stray)
    with pytest.raises(
        NlituneError, match=f'line 22: label "{stray}" is not one of entailment, neutral'
    ):
        splits(file=content)
    assert sum(sizes(splits(f'labels = {{ "{stray}" = "neutral" }}', file=content))) == 21


def test_a_rare_label_of_its_own_is_kept_and_reported():
    found = splits(file=labelled(*["entailment", "neutral"] * 101, "not_entailment"))
    assert found.label_names == ("entailment", "neutral", "not_entailment")
    assert 'line 204: the label "not_entailment" is on only 1 of 203' in found.warnings[0]


@pytest.mark.parametrize(
    ("keys", "files", "message"),
    [
        ("", {"train": table(ROWS), "dev": labelled(0, 1)}, 'dev, line 2: label "0" is not one of'),
        ('labels = { 0 = "a", 1 = "b" }', {"file": labelled(0, 1, 2, 2, 2)}, 'line 4: label "2"'),
        ("", {"file": labelled(*range(200))}, "200 different values"),
        ("", {"file": labelled(-1, -1)}, "each of its pairs has no label"),
        ("", {"file": labelled("a", "b")}, "too few pairs"),
        ("", {"file": table([("a", "b", "x"), ("B!", "A", "y")] * 9)}, "too few different pairs"),
        ('group_column = "label"', {"file": table(ROWS)}, 'too few values in the column "label"'),
        (
            "",
            {"train": table(ROWS), "dev": table(ROWS), "test": table(ROWS)},
            "remove_leaks = false",
        ),
        (
            "columns = { premise = 1, hypothesis = 2, label = 3 }",
            {"file": table(ROWS, header=("a", "b", "verdict"))},
            'line 1: label "verdict"',
        ),
    ],
)
def test_a_label_set_that_makes_no_sense_is_refused(keys, files, message):
    with pytest.raises(NlituneError, match=message):
        splits(keys, **files)


def test_leaked_pairs_leave_the_training_split_alone_and_are_counted():
    train = [("A cat.", "A pet.", "yes"), ("A dog.", "A cow.", "no"), ("An owl.", "A bird.", "yes")]
    train += [("A hen.", "A fox.", "no"), ("A cat.", "A cow.", "no")]
    dev, test = (
        [("a CAT", "a pet", "yes"), ("A bee.", "A bug.", "yes")],
        [("A cow.", "A dog.", "no")],
    )
    files = {"train": table(train), "dev": table(dev), "test": table(test)}
    for keys, kept, leaks in [("remove_leaks = false", train, 1), ("", train[2:], 0)]:
        found = splits(keys, **files).parts.values()
        assert [[pair[:3] for pair in part.pairs] for part in found] == [kept, dev, test]
        dataset = load_catalog().datasets["mine"]
        assert count_leaks(dataset, Home.locate()) == {"dev": leaks, "test": leaks}


def test_without_premises_the_splits_are_the_same_and_nothing_looks_like_a_leak():
    rows = [(f"p {'x' * at}", "the same", label) for at, (_, _, label) in enumerate(ROWS, 1)]
    whole, blind = splits(file=table(rows)), splits("premises = false", file=table(rows))
    for name, part in blind.parts.items():
        assert part.pairs == [pair._replace(premise="") for pair in whole.parts[name].pairs]
    assert blind.fingerprint != whole.fingerprint
    assert load_corpus(load_catalog().datasets["mine"], Home.locate()).warnings == ()


def test_common_labels_that_differ_only_in_punctuation_are_announced():
    labels = ["not_entailment", "Not entailment", "entailment", "<", ">"] * 10
    (warning,) = splits(file=labelled(*labels)).warnings
    assert '"not entailment" and "not_entailment" differ only in punctuation' in warning
    merged = splits('labels = { "not entailment" = "not_entailment" }', file=labelled(*labels))
    assert (len(merged.label_names), merged.warnings) == (4, [])


def test_leaks_are_counted_in_a_corpus_with_no_letters():
    rows = [("1 + 1", "2", "yes"), ("1 + 2", "2", "no")]
    files = {"train": table(rows), "dev": table(rows[:1]), "test": table([("2 + 2", "4", "yes")])}
    (kept,) = splits('text = "letters"', **files).parts["train"].pairs
    assert kept[:3] == rows[1]
    splits(KEEP + 'text = "letters"', **files)
    assert count_leaks(load_catalog().datasets["mine"], Home.locate()) == {"dev": 1, "test": 0}
