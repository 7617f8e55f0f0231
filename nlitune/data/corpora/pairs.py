"""Read any file of sentence pairs, known by its content."""

import functools
import math
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nlitune.data import limits
from nlitune.data.corpora.columns import PairReading
from nlitune.data.corpora.markup import read_xml
from nlitune.data.corpora.records import read_json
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
    """Read a file and drop no pair. The options are the fields of `PairReading`."""
    reading = PairReading(file if isinstance(file, InputFile) else InputFile(Path(file)), **options)
    return collect_pairs(read_table(reading, TEXT_FORMATS), reading)


def collect_pairs(rows: Iterable[Row], reading: PairReading) -> PairFile:
    """The pairs of some rows, each value as text."""
    pairs, name = [], functools.cache(label_name)  # so that each of the few labels is spelt once
    for place, (*cells, votes) in rows:
        premise, hypothesis, label, split, group = (_text(cell, place, reading) for cell in cells)
        count = sum(map(bool, votes)) if isinstance(votes, list) else 0
        pairs.append(Pair(premise, hypothesis, name(label), place, name(split), count, group))
    if not pairs:
        raise NlituneError(f"{reading.file} has a header and no pairs.")
    return PairFile(pairs, reading)


def label_name(given: str) -> str:
    """One spelling for `Neutral` and `neutral `, or for `1` and `1.0`."""
    name = " ".join(unicodedata.normalize("NFKC", given).lower().split())
    name = re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\u200b\ufeff]", "", name)  # all unseen on a screen
    name = name.replace("\N{MINUS SIGN}", "-").strip("\"' ").rstrip(".")
    whole = re.fullmatch(r"([+-]?\d{1,18})([.,]0+)?", name)
    return str(int(whole[1])) if whole else name


def _text(value: object, place: int, reading: PairReading) -> str:
    if value is None:
        return ""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    elif isinstance(value, list) and value and all(isinstance(word, str) for word in value):
        value = " ".join(value)
    if isinstance(value, str):
        if len(value) > limits.SENTENCE_CHARACTERS:
            limit = f"{limits.SENTENCE_CHARACTERS:,}"
            raise reading.error(place, f"{len(value):,} characters, over the limit of {limit}.")
        if value.isascii():
            return value.strip()
        if re.search("[\ud800-\udfff]", value):
            raise reading.error(place, "the text holds half of a character.")
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, list | dict):
        raise reading.error(place, f"expected text or a number, not {str(value)[:40]}.")
    return str(value)
