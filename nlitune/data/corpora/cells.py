"""From whatever a file holds in a cell to text."""

import math
import re
import unicodedata

import numpy as np

from nlitune.data import limits


class CellError(Exception):
    """What is wrong with a cell. Its reader adds where it is."""


def label_name(given: str) -> str:
    """One spelling for `Neutral` and `neutral `, or for `1` and `1.0`."""
    name = " ".join(unicodedata.normalize("NFKC", given).lower().split())
    name = re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\u200b\ufeff]", "", name)  # all unseen on a screen
    name = name.replace("\N{MINUS SIGN}", "-").strip("\"' ").rstrip(".")
    whole = re.fullmatch(r"([+-]?\d{1,18})([.,]0+)?", name)
    return str(int(whole[1])) if whole else name


def is_number(label: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", label))


def text_of(value: object) -> str:
    """A list of words is a sentence, and a missing value is blank."""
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
            raise CellError(f"{len(value):,} characters, over the limit of {limit}.")
        if value.isascii():
            return value.strip()
        if re.search("[\ud800-\udfff]", value):
            raise CellError("the text holds half of a character.")
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, list | dict):
        raise CellError(f"expected text or a number, not {str(value)[:40]}.")
    return str(value)
