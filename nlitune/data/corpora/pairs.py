"""Read any file of sentence pairs, known by its content."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlitune.data import limits
from nlitune.data.corpora.decoding import lines, open_text
from nlitune.data.corpora.delimited import read_delimited
from nlitune.data.corpora.markup import read_xml
from nlitune.data.corpora.reading import Reading, Row
from nlitune.data.corpora.records import read_json
from nlitune.data.corpora.sheets import read_parquet, read_workbook
from nlitune.data.files import ZIP, InputFile, open_content
from nlitune.errors import NlituneError
from nlitune.specs.datasets import Columns

# A table's title may also start with "<" or "[". JSON is known behind a comment, so that the
# comment is what gets refused.
_XML = re.compile(r"<[?!]|<[\w:.-]+(\s[^<>]*)?/?>\s*(<|\Z)")
_JSON = re.compile(r"""((//|#|```).*\n\s*)?(\{\s*["'}]|\[\s*([{\["\]]|\Z))""")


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
    """Every pair of a file, in order, with what was understood about the file."""

    pairs: list[Pair]
    reading: Reading


def read_pairs(
    file: InputFile | str | os.PathLike[str],
    *,
    columns: Columns | None = None,
    split_column: str | int | None = None,
    encoding: str | None = None,
    needs_labels: bool = True,
    group_column: str | int | None = None,
) -> PairFile:
    """Read a file and drop no pair. With `needs_labels` off, it may have no label column."""
    file = file if isinstance(file, InputFile) else InputFile(Path(file))
    reading = Reading(
        file, columns or Columns(), split_column, encoding, needs_labels, group_column
    )
    return collect_pairs(_rows(reading), reading)


def collect_pairs(rows: Iterable[Row], reading: Reading) -> PairFile:
    """The pairs of some rows, each value as text."""
    pairs = []
    names: dict[str, str] = {}  # of the few labels and splits, so that each is spelt once
    for row in rows:
        label, split = _text(row.label, row, reading), _text(row.split, row, reading)
        for given in (label, split):
            if given not in names:
                names[given] = label_name(given)
        pairs.append(
            Pair(
                _text(row.premise, row, reading),
                _text(row.hypothesis, row, reading),
                names[label],
                row.place,
                names[split],
                sum(map(bool, row.votes)) if isinstance(row.votes, list) else 0,
                _text(row.group, row, reading),
            )
        )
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


def _rows(reading: Reading) -> Iterator[Row]:
    with open_content(reading.file, limits.CORPUS_BYTES) as stream:
        head = stream.peek(4)
        if head.startswith((ZIP, b"PAR1")):
            reading.encoding = None
            read = read_workbook if head.startswith(ZIP) else read_parquet
            yield from read(stream.read(), reading)
            return
        with open_text(stream, reading) as text:
            start = text.read(4096).lstrip()
            text.seek(0)
            if _XML.match(start):
                yield from read_xml(text, reading)
            elif _JSON.match(start):
                yield from read_json(text, reading)
            else:
                yield from read_delimited(list(lines(text, reading)) or [""], reading)


def _text(value: object, row: Row, reading: Reading) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    elif isinstance(value, list) and value and all(isinstance(word, str) for word in value):
        value = " ".join(value)
    if isinstance(value, str):
        if len(value) > limits.SENTENCE_CHARACTERS:
            limit = f"{limits.SENTENCE_CHARACTERS:,}"
            raise reading.error(row.place, f"{len(value):,} characters, over the limit of {limit}.")
        if value.isascii():
            return value.strip()
        if re.search("[\ud800-\udfff]", value):
            raise reading.error(row.place, "the text holds half of a character.")
        return unicodedata.normalize("NFC", value.strip())
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict):
        raise reading.error(row.place, f"expected text or a number, not {str(value)[:40]}.")
    return str(value)
