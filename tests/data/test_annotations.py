"""Prodigy's and Label Studio's exports, and lists of votes."""

import json

import numpy as np
import pandas as pd
import pytest

from nlitune.data.corpora.pairs import read_pairs
from nlitune.data.frames import frame_pairs
from nlitune.errors import NlituneError
from tests.data.ecosystem import ROWS, C, E, N, lines, read
from tests.data.forms import save

EXTRA = ("A moth circles the lamp.", "It is night.")


def assert_skipped(reading, **reasons):
    assert reading.skipped == sum(reasons.values())
    for reason, count in reasons.items():
        (warning,) = [each for each in reading.warnings if reason in each.partition("having")[2]]
        assert f"skipped {count} of" in warning


def answered(row, answer="accept", **fields):
    premise, hypothesis, *label = row
    task = {"premise": premise, "hypothesis": hypothesis, "_input_hash": len(premise)}
    return task | ({"label": label[0].upper()} if label else {}) | {"answer": answer} | fields


@pytest.mark.parametrize("write", [lines, lambda rows: pd.DataFrame(rows).to_csv(index=False)])
def test_prodigy_gives_only_what_was_accepted(write):
    others = [answered((*EXTRA, E), "reject"), answered(("No.", "Yes.", N), "ignore")]
    pairs, reading = read(write([*others, *map(answered, ROWS)]))
    assert pairs == ROWS
    assert_skipped(reading, rejected=1, annotator=1)


def test_prodigys_choices_are_the_label():
    options = [{"id": name, "text": name} for name in (E, N, C)]
    tasks = [answered(row[:2], accept=[row[2]], options=options) for row in ROWS]
    tasks += [answered(EXTRA, accept=[E, N]), answered(("a", "b"), accept=[])]
    pairs, reading = read(lines([*tasks, answered(("c", "d"), "reject", accept=[E])]))
    assert pairs == ROWS
    assert_skipped(reading, tied=1, label=1, rejected=1)


def test_prodigys_annotators_vote_and_a_rejection_counts_against():
    tasks = [answered((p, h, "other"), "reject") for p, h, _ in ROWS] + [*map(answered, ROWS * 2)]
    tasks += [answered((*ROWS[0][:2], N)), answered((*EXTRA, E)), answered((*EXTRA, E), "reject")]
    pairs, reading = read(lines(tasks))
    assert pairs == ROWS
    assert_skipped(reading, rejected=1)
    to_predict = read_pairs(save(lines(tasks)), needs_labels=False).pairs
    assert [pair.label for pair in to_predict[5:7]] == ["", E]
    assert len(to_predict) == len(tasks)


def test_prodigys_answer_may_itself_be_the_label():
    answers = ["accept", "reject", "ignore"]
    tasks = [answered(row, answer) for row, answer in zip(ROWS, answers, strict=False)]
    assert [pair[2] for pair in read(lines(tasks), columns={"label": "answer"})[0]] == answers[:2]


def test_a_mistyped_answer_does_not_let_the_rejected_in():
    tasks = [*map(answered, ROWS), answered((*EXTRA, E), "rejcet")]
    with pytest.raises(NlituneError, match='line 7: the answer "rejcet" is not one of'):
        read(lines(tasks))


def annotation(label, control="nli", **fields):
    result = {"from_name": control, "type": "choices", "value": {"choices": [label.title()]}}
    note = {"from_name": "note", "type": "textarea", "value": {"text": ["Hard."]}}
    return {"was_cancelled": False, "result": [note, result]} | fields


def task(sentences, *annotations):
    data = {"premise": sentences[0], "hypothesis": sentences[1], "label": "guessed"}
    return {"id": 1, "data": data, "annotations": annotations, "predictions": [annotation(C)]}


@pytest.mark.parametrize("write", [json.dumps, lines])
def test_label_studio_gives_the_majority_of_the_annotations_that_stand(write):
    cancelled = annotation("other", was_cancelled=True)
    tasks = [task(EXTRA)] * 120 + [task(EXTRA, cancelled), task(EXTRA, *map(annotation, (E, N)))]
    tasks += [task(row, *map(annotation, ("other", row[2], row[2]))) for row in ROWS[:2]]
    tasks += [task(row, cancelled, cancelled, annotation(row[2], "renamed")) for row in ROWS[2:4]]
    for row in ROWS[4:]:
        tasks += [task(row, *[annotation("other")] * 2, annotation(row[2], ground_truth=True))]
    pairs, reading = read(write(tasks))
    assert pairs == ROWS
    assert_skipped(reading, label=120, annotator=1, tied=1)


def test_label_studio_with_two_controls_is_refused_until_one_is_chosen():
    tasks = [task(row, annotation(row[2]), annotation("easy", "effort")) for row in ROWS]
    with pytest.raises(NlituneError, match=r'"annotations.nli" or "annotations.effort"'):
        read(json.dumps(tasks))
    assert read(json.dumps(tasks), columns={"label": "nli", "premise": "premise"})[0] == ROWS


def test_label_studios_export_may_come_as_a_frame():
    frame = pd.read_json(save(json.dumps([task(row, annotation(row[2])) for row in ROWS])))
    assert [pair[:3] for pair in frame_pairs(frame).pairs] == ROWS


@pytest.mark.parametrize("control", ["label", "relation", "my_control"])
@pytest.mark.parametrize("form", ["json-min", "csv"])
def test_label_studios_flat_exports_have_a_row_for_each_annotator(form, control):
    def row(at, sentences, label):
        ours = {"id": at, "annotator": 1, "annotation_id": 7, "lead_time": 2.5}
        return {"premise": sentences[0], "hypothesis": sentences[1], control: label} | ours

    both = {"choices": [E, N]}
    rows = [row(at, r, y) for at, r in enumerate(ROWS) for y in ("other", r[2], r[2])]
    rows += [row(8, EXTRA, E), row(8, EXTRA, N)]
    rows += [row(9, EXTRA, both if form == "json-min" else json.dumps(both))]
    content = json.dumps(rows) if form == "json-min" else pd.DataFrame(rows).to_csv(index=False)
    pairs, reading = read(content)
    assert pairs == ROWS
    assert_skipped(reading, tied=2)


def test_json_mins_control_is_told_from_the_data_by_its_place():
    ours = {"annotator": 1, "annotation_id": 7}
    rows = [
        {"premise": p, "hypothesis": h, "label": "guessed", "id": at, "nli": y} | ours
        for at, (p, h, y) in enumerate(ROWS)
    ]
    assert read(json.dumps(rows))[0] == ROWS


VOTES = {
    "json": lambda frame: frame.to_json(orient="records", lines=True),
    "parquet": lambda frame: frame.to_parquet(),
    "csv of lists": lambda frame: frame.to_csv(),
    "csv of arrays": lambda frame: frame.assign(votes=frame["votes"].map(np.array)).to_csv(),
    "csv of words": lambda frame: frame.assign(votes=frame["votes"].str.join("; ")).to_csv(),
}


@pytest.mark.parametrize("form", VOTES)
@pytest.mark.parametrize("columns", [{}, {"label": "annotator_labels"}])
def test_votes_give_their_majority(form, columns):
    rows = [(p, h, ["other", y, "", "", "", y.upper()]) for p, h, y in ROWS] + [(*EXTRA, [E, N, C])]
    content = VOTES[form](pd.DataFrame(rows, columns=["sentence1", "sentence2", "votes"]))
    if form == "parquet":
        content = pd.read_parquet(save(content)).rename(columns={"votes": "annotator_labels"})
        content = content.to_parquet()
    else:
        content = content.replace("votes", "annotator_labels")
    pairs, reading = read(content, columns=columns)
    assert pairs == ROWS
    assert_skipped(reading, tied=1)


def test_numbers_are_votes_only_in_a_column_of_votes():
    def content(column, votes):
        return lines([{"premise": "a", "hypothesis": "b", column: votes}])

    assert read(content("votes", [0, 1, 0]))[0] == [("a", "b", "0")]
    assert read(content("label_counter", {"yes": 3, "no": 97}))[0] == [("a", "b", "no")]
    with pytest.raises(NlituneError, match="no whole list of votes"):
        read(content("votes", "['yes', 'no', 'n"))
    with pytest.raises(NlituneError, match="or a score for each class"):
        read(content("label", [0, 1, 0]))
