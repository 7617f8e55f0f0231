"""Read any file of sentence pairs, known by its content."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nlitune.data.corpora.annotations import VERDICTS, are_verdicts, settled
from nlitune.data.corpora.cells import CellError, label_name, text_of
from nlitune.data.corpora.columns import PairReading
from nlitune.data.corpora.markup import read_xml
from nlitune.data.corpora.records import read_json
from nlitune.data.corpora.rivals import Rivals
from nlitune.data.corpora.saved import is_saved, read_saved
from nlitune.data.files import InputFile
from nlitune.data.tables.headers import Row
from nlitune.data.tables.reading import TextFormats, read_table
from nlitune.errors import NlituneError

# A table's title may also start with "<" or "[". JSON is known behind a comment, so that the
# comment is what gets refused.
TEXT_FORMATS: TextFormats = {
    r"<[?!]|<[\w:.-]+(\s[^<>]*)?/?>\s*(<|\Z)": read_xml,
    r"""((//|#|```).*\n\s*)?(\{\s*["'}]|\[\s*([{\["\]]|\Z))""": read_json,
}

_UNMARKED = ("", "")


class Pair(NamedTuple):
    """One row of a file. A sentence, label or split that is blank or absent is ""."""

    premise: str
    hypothesis: str
    label: str  # as `label_name` spells it; "-" and "-1" are still here
    place: int  # the line, row or record, from 1
    split: str = ""
    votes: int = 0  # how many people labelled it, where the file says
    group: str = ""  # its value in the column that `group_column` names


@dataclass(frozen=True)
class PairFile:
    """Some or all of a file's pairs, in order, with what was understood about the file."""

    pairs: list[Pair]
    reading: PairReading

    def where(self, position: int) -> str:
        return self.reading.where(self.pairs[position].place)


def read_pairs(file: InputFile | str | os.PathLike[str], **options: Any) -> PairFile:
    """Read a file or a saved split, and drop no pair. The options are `PairReading`'s fields."""
    reading = PairReading(file if isinstance(file, InputFile) else InputFile(Path(file)), **options)
    rows = read_saved(reading) if is_saved(reading.file.path) else read_table(reading, TEXT_FORMATS)
    return collect_pairs(rows, reading)


def collect_pairs(rows: Iterable[Row], reading: PairReading) -> PairFile:
    """The pairs of some rows, each value as text."""
    pairs: list[Pair] = []
    marks = []  # each row's answer and task, as an annotation tool notes them
    rivals, name = Rivals(reading), functools.cache(label_name)
    for place, (premise, hypothesis, cell, split, group, votes, answer, task, *others) in rows:
        if not pairs:  # the columns are known once the first row is
            read_label = reading.label_reader(reading.found_columns.get("label", ""))
        try:
            label, reason = read_label(cell)
            count = sum(map(bool, votes)) if isinstance(votes, list) else 0
            sentences = text_of(premise), text_of(hypothesis)
            pair = Pair(*sentences, label, place, name(text_of(split)), count, text_of(group))
        except CellError as error:
            raise reading.error(place, str(error)) from None
        pairs.append(pair)
        if reason:
            reading.reasons[place] = reason
        marks.append(_UNMARKED if answer is None and task is None else _marks(answer, task))
        if others:
            rivals.compare(place, pair[:3], others)
    if not pairs:
        raise NlituneError(f"{reading.file} has a header and no pairs.")
    pairs = _named_by(rivals, pairs, reading)
    return PairFile(_settled(pairs, marks, reading) if any(map(any, marks)) else pairs, reading)


def _marks(answer: object, task: object) -> tuple[str, str]:
    return label_name(str(answer or "")), "" if task is None else str(task).strip()


def _named_by(rivals: Rivals, pairs: list[Pair], reading: PairReading) -> list[Pair]:
    try:
        names = rivals.class_names()
    except NlituneError as error:
        if reading.needs_labels:
            raise
        reading.warnings.append(f"{error} Until then its labels are not read.")
        return [pair._replace(label="") for pair in pairs]
    reading.classes = names or reading.classes_of(reading.found_columns.get("label", ""))
    return [p._replace(label=names.get(p.label, p.label)) for p in pairs] if names else pairs


def _settled(
    pairs: list[Pair], marks: Sequence[tuple[str, str]], reading: PairReading
) -> list[Pair]:
    """One pair for each task, where labels are needed, and no label that was not accepted."""
    answers = [answer for answer, _ in marks]
    if not are_verdicts(answers):
        answers = [""] * len(pairs)
    for pair, answer in zip(pairs, answers, strict=True):
        if answer and answer not in VERDICTS:
            problem = f'the answer "{answer[:40]}" is not one of {", ".join(VERDICTS)}.'
            raise reading.error(pair.place, problem)
    tasks = [
        (task, *(" ".join(text.split()) for text in pair[:2]), pair.split)
        if task and reading.needs_labels
        else row
        for row, (pair, (_, task)) in enumerate(zip(pairs, marks, strict=True))
    ]
    rulings = [(pair.label, reading.reasons.get(pair.place, "")) for pair in pairs]
    found = dict(settled(rulings, answers, tasks))
    reading.reasons = {pairs[row].place: reason for row, (_, reason) in found.items() if reason}
    return [pairs[row]._replace(label=label) for row, (label, _) in found.items()]
