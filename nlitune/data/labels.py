"""Which pairs have a label, what it is called, and whether the label set makes sense."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

from nlitune.data import limits
from nlitune.data.corpora.cells import is_number, label_name
from nlitune.data.corpora.columns import PairReading
from nlitune.data.corpora.conventions import SPELLINGS, UNLABELLED
from nlitune.data.corpora.pairs import Pair, PairFile
from nlitune.errors import NlituneError

NO_LABELS = "{} has no labels, so the {} split is taken from train."

_RARE = 10
"""A label is suspect when it resembles one that is this many times as common."""


def keep_labelled(file: PairFile, mapping: Mapping[str, str], heading: str) -> PairFile:
    """Rename labels by `mapping`, and leave out the pairs that lack a label or a sentence."""
    reading, renamed = file.reading, renaming(file, mapping)
    declared = set(map(label_name, mapping.values()))
    kept = []
    skipped: dict[str, list[int]] = {}
    for pair in file.pairs:
        label = renamed.get(pair.label, pair.label)
        if label in UNLABELLED:
            skipped.setdefault(reading.reasons.get(pair.place, "no label"), []).append(pair.place)
        elif not pair.premise or not pair.hypothesis:
            skipped.setdefault("a blank sentence", []).append(pair.place)
        else:
            kept.append(pair if label == pair.label else pair._replace(label=label))
    if not kept:
        raise NlituneError(f"{reading.file}: each of its pairs has {' or has '.join(skipped)}.")
    _check(kept, reading, declared, heading)
    reading.skipped = len(file.pairs) - len(kept)
    reading.warnings += [
        f"{reading.file}: skipped {len(places):,} of {len(file.pairs):,} pairs for having "
        f"{reason}, the first at {reading.unit} {places[0]}."
        for reason, places in skipped.items()
    ]
    reading.warnings += _doubts(kept, reading, declared, heading)
    return PairFile(kept, reading)


def is_unlabelled(file: PairFile) -> bool:
    """As a test split is whose labels are kept secret."""
    return all(pair.label in UNLABELLED for pair in file.pairs)


def renaming(file: PairFile, mapping: Mapping[str, str]) -> dict[str, str]:
    """What the file's labels become: as `mapping` says, and else in their usual spellings."""
    renamed = by_class_name(mapping, file.reading)
    labels = set() if file.reading.as_written else {pair.label for pair in file.pairs}
    meant = {SPELLINGS.get(label, label) for label in labels - UNLABELLED}
    # Among other labels, "e" and "n" may stand for anything.
    is_nli = meant <= {*SPELLINGS.values()} and ("entailment" in meant or not labels & {"n", "c"})
    usual = {
        label: SPELLINGS[label]
        for label in labels & SPELLINGS.keys()
        if is_nli or (len(label) > 1 and SPELLINGS[label] in labels)
    }
    return {label: renamed.get(name, name) for label, name in usual.items()} | renamed


def by_class_name(mapping: Mapping[str, str], reading: PairReading) -> dict[str, str]:
    """A mapping may give a class by its number, unless it would put the names in another order."""
    given = {label_name(label): label_name(name) for label, name in mapping.items()}
    classes = reading.classes
    renamed = {classes.get(label, label): name for label, name in given.items()}
    for number in (number for number in classes if number in given):
        name = given[number]
        if name in classes.values() and renamed.get(name, name) != name:
            raise NlituneError(
                f'{reading.file} says that {number} is "{classes[number]}", and the mapping of '
                f'labels says "{name}". Remove the mapping, or write it by name.'
            )
    return renamed


def bare(name: str) -> str:
    """A name without case or punctuation, if it has letters."""
    return re.sub(r"[\W_]", "", name.casefold()) if re.search(r"[^\W\d_]", name) else name


def in_order(labels: set[str]) -> tuple[str, ...]:
    """Numbers by value, then names by spelling: never by where they appear."""
    numbers = {label for label in labels if is_number(label)}
    return (*sorted(sorted(numbers), key=float), *sorted(labels - numbers))


def stray_label(
    pair: Pair, known: Sequence[str], reading: PairReading, heading: str
) -> NlituneError:
    return reading.error(
        pair.place,
        f'label "{pair.label[:60]}" is not one of {", ".join(known)}.\n'
        f"Fix the {reading.unit}, or map it under [{heading}] labels.",
    )


def _check(pairs: list[Pair], reading: PairReading, declared: set[str], heading: str) -> None:
    """Refuse a label that is probably a slip, unless the user has declared it."""
    counts = Counter(pair.label for pair in pairs)
    if len(counts) > limits.LABELS:
        raise NlituneError(
            f'{reading.file}: the column "{reading.found_columns.get("label")}" has '
            f"{len(counts):,} different values, and the limit for labels is {limits.LABELS}. "
            f"Name the right column under [{heading}] columns."
        )
    strays = {label for label in counts if _is_stray(label, counts, bool(declared - UNLABELLED))}
    first, last = pairs[0].label, pairs[-1].label
    if reading.is_numbered and counts[first] == 1 and len(pairs) > 2 * len(counts):
        strays.add(first)  # a header that was taken for data
    longer = [other for other in counts if re.fullmatch(f"{re.escape(last)}[a-z]+", other)]
    if counts[last] == 1 and any(counts[other] > 1 for other in longer):
        strays.add(last)  # the end of a truncated file
    if strays := strays - declared:
        pair = next(pair for pair in pairs if pair.label in strays)
        known = in_order((counts.keys() | declared) - strays - UNLABELLED)
        raise stray_label(pair, known, reading, heading)


def _is_stray(label: str, counts: Counter[str], is_mapped: bool) -> bool:
    unlike = sum(n for other, n in counts.items() if is_number(other) != is_number(label))
    # A number among names, or the reverse, was forgotten in the mapping or has been shifted.
    is_unmapped_number = is_mapped and is_number(label) and unlike > 0
    if is_unmapped_number or (not is_mapped and unlike > counts.total() / 2):
        return True
    longest = max((len(other.split()) for other in counts if counts[other] > 1), default=3)
    if counts[label] == 1 and len(label.split()) > longest + 2:
        return True  # a sentence
    enough = 2 if counts[label] == 1 else _RARE * counts[label]
    return any(_is_misspelling(label, other) for other in counts if counts[other] >= enough)


def _is_misspelling(label: str, other: str) -> bool:
    # "not_entailment" and "category_2" are labels of their own, however rare.
    if abs(len(other) - len(label)) > 1 or re.search(r"\d", label):
        return False
    is_transposed = len(label) > 3 and sorted(label) == sorted(other)
    return is_transposed or difflib.SequenceMatcher(None, label, other).ratio() >= 0.85


def _doubts(pairs: list[Pair], reading: PairReading, declared: set[str], heading: str) -> list[str]:
    counts = Counter(pair.label for pair in pairs)
    if len(counts) == 1:
        return [f'{reading.file}: every pair has the label "{pairs[0].label}".']
    rare = [
        f"{reading.where(next(pair.place for pair in pairs if pair.label == label))}: the label "
        f'"{label[:60]}" is on only {count:,} of {len(pairs):,} pairs. To skip them, map it to "-".'
        for label, count in counts.items()
        if label not in declared and 100 * count < max(counts.values())
    ]
    return rare + [
        f'{reading.file}: the labels "{one}" and "{other}" differ only in punctuation, and are '
        f"two classes. To make them one, map it under [{heading}] labels."
        for one, other in combinations(sorted(counts), 2)
        if bare(one) == bare(other) and not {one, other} <= declared
    ]
