"""The exports of annotation tools: Label Studio's tasks, and Prodigy's answers."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from nlitune.data.corpora.votes import Ruling, majority

CONTROLS = "annotations"
"""A task's choices become the columns `annotations.NAME`, by the names of their controls."""
TASK = "(task)"
"""The column that marks a record as a task, whose label is never one that came with its data."""

_REASONS = {"reject": "been rejected", "ignore": "been skipped by the annotator"}
VERDICTS = ("accept", *_REASONS)


def as_record(task: dict[str, Any]) -> dict[str, Any]:
    """A Label Studio task as its data and the votes for each control. Others stay as they are."""
    annotations = task.get("annotations", task.get("completions"))
    if not (isinstance(task.get("data"), dict) and isinstance(annotations, list)):
        return task
    if len(made := _objects(annotations)) < len(annotations):
        return task
    counted = [each for each in made if not (each.get("was_cancelled") or each.get("skipped"))]
    votes = defaultdict(list)
    for annotation in [each for each in counted if each.get("ground_truth")] or counted:
        for result in _objects(annotation.get("result")):
            for choice in _choices(result.get("value")):
                votes[f"{CONTROLS}.{result.get('from_name')}"].append(choice)
    answer = "ignore" if made and not counted else "accept"
    return {TASK: None, "data": task["data"], "answer": answer, **votes}


def _objects(given: Any) -> list[dict[str, Any]]:
    return [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []


def _choices(value: Any) -> list[Any]:
    found = value.get("choices", value.get("taxonomy")) if isinstance(value, dict) else None
    chosen = found if isinstance(found, list) else []
    return [each[-1] if each and isinstance(each, list) else each for each in chosen]


def are_verdicts(answers: Sequence[str]) -> bool:
    """Other corpora have a column `answer` too."""
    given = list(filter(None, answers))
    return 2 * sum(answer in VERDICTS for answer in given) > len(given)


def settled(
    rulings: Sequence[Ruling], answers: Sequence[str], tasks: Sequence[Hashable]
) -> Iterator[tuple[int, Ruling]]:
    """Each task's first row, with the ruling of all its rows. A rejection is a vote against."""
    rows_of = defaultdict(list)
    for row, task in enumerate(tasks):
        rows_of[task].append(row)
    for rows in rows_of.values():
        votes: Counter[str] = Counter()
        for row in rows:
            label = rulings[row][0]
            # Where the answer is itself the label, `reject` is one of the classes.
            weights = {"reject": 1 if label == "reject" else -1, "ignore": 0}
            votes[label] += weights.get(answers[row], 1)
        label, reason = majority(votes)
        reasons = (_REASONS.get(answers[row], rulings[row][1]) for row in rows)
        yield rows[0], (label, "" if label else reason or next(filter(None, reasons), ""))
