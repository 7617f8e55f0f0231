"""Which pairs have a label, what it is called, and whether the label set makes sense."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nlitune.data import limits
from nlitune.data.corpora.pairs import Pair, PairFile, label_name
from nlitune.data.corpora.reading import Reading
from nlitune.errors import NlituneError

UNLABELLED = frozenset({"", "-", "-1"})

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_RARE = 10
"""A label is suspect when it resembles one that is this many times as common."""


@dataclass(frozen=True)
class Labelled:
    """The pairs of a file that can be trained on, and the count of those that cannot."""

    pairs: list[Pair]
    reading: Reading
    skipped: int
    warnings: list[str]


def keep_labelled(file: PairFile, mapping: Mapping[str, str], heading: str) -> Labelled:
    """Rename labels by `mapping`, and leave out the pairs that lack a label or a sentence."""
    renamed = {label_name(given): label_name(name) for given, name in mapping.items()}
    kept = []
    skipped: dict[str, list[int]] = {}
    for pair in file.pairs:
        label = renamed.get(pair.label, pair.label)
        if label in UNLABELLED:
            skipped.setdefault("no label", []).append(pair.place)
        elif not pair.premise or not pair.hypothesis:
            skipped.setdefault("a blank sentence", []).append(pair.place)
        else:
            kept.append(pair if label == pair.label else pair._replace(label=label))
    reading = file.reading
    if not kept:
        raise NlituneError(f"{reading.file}: each of its pairs has {' or '.join(skipped)}.")
    _check(kept, reading, set(renamed.values()), heading)
    warnings = [
        f"{reading.file}: skipped {len(places):,} of {len(file.pairs):,} pairs for having "
        f"{reason}, the first at {reading.unit} {places[0]}."
        for reason, places in skipped.items()
    ]
    return Labelled(kept, reading, len(file.pairs) - len(kept), reading.warnings + warnings)


def in_order(labels: set[str]) -> tuple[str, ...]:
    """Numbers by value, then names by spelling: never by where they appear."""
    numbers = {label for label in labels if _NUMBER.fullmatch(label)}
    return (*sorted(sorted(numbers), key=float), *sorted(labels - numbers))


def stray_label(pair: Pair, known: Sequence[str], reading: Reading, heading: str) -> NlituneError:
    return reading.error(
        pair.place,
        f'label "{pair.label[:60]}" is not one of {", ".join(known)}.\n'
        f"Fix the {reading.unit}, or map it under [{heading}] labels.",
    )


def _check(pairs: list[Pair], reading: Reading, declared: set[str], heading: str) -> None:
    """Refuse a label that is probably a slip, unless the user has declared it."""
    counts = Counter(pair.label for pair in pairs)
    if len(counts) > limits.LABELS:
        raise NlituneError(
            f'{reading.file}: the column "{reading.found_columns.get("label")}" has '
            f"{len(counts):,} different values, and the limit for labels is {limits.LABELS}. "
            f"Name the right column under [{heading}] columns."
        )
    strays = {
        label
        for label in counts.keys() - declared
        if _is_stray(label, counts, bool(declared - UNLABELLED))
    }
    if strays:
        pair = next(pair for pair in pairs if pair.label in strays)
        known = in_order((counts.keys() | declared) - strays - UNLABELLED)
        raise stray_label(pair, known, reading, heading)


def _is_stray(label: str, counts: Counter[str], is_mapped: bool) -> bool:
    others = [other for other in counts if other != label]
    if _NUMBER.fullmatch(label):
        # A number among names was either forgotten in the mapping or shifted from elsewhere.
        names = [other for other in others if not _NUMBER.fullmatch(other)]
        return bool(names) and (is_mapped or sum(map(counts.__getitem__, names)) > counts[label])
    longest = max((len(other.split()) for other in others), default=len(label))
    if counts[label] == 1 and len(label.split()) > longest + 2:
        return True  # a sentence, from shifted columns
    common = [other for other in others if counts[other] >= _RARE * counts[label]]
    # "not_entailment" is a label of its own, however rare beside "entailment".
    similar = [other for other in common if abs(len(other) - len(label)) <= 2]
    return len(label) > 3 and bool(difflib.get_close_matches(label, similar, cutoff=0.88))
