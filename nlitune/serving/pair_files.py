"""Reading pairs that a trained model is to label, or to be scored on."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from nlitune.data.corpora.cells import label_name
from nlitune.data.corpora.conventions import SPELLINGS, UNLABELLED
from nlitune.data.corpora.pairs import Pair, PairFile, read_pairs
from nlitune.data.files import InputFile
from nlitune.data.frames import frame_pairs
from nlitune.data.identity import KnownPairs
from nlitune.data.labels import keep_labelled, renaming
from nlitune.data.meanings import is_position
from nlitune.errors import NlituneError
from nlitune.serving.manifest import Manifest
from nlitune.specs.datasets import Columns, is_encoding


def read_new_pairs(
    source: Any,
    given: Mapping[str, str | int] | None,
    trained_on: Columns,
    encoding: str | None,
    needs_labels: bool = False,
    group_column: str | int | None = None,
) -> PairFile:
    """Read a file or a DataFrame by the columns given, else the training data's or the usual."""
    if encoding and not is_encoding(encoding):
        raise NlituneError(f'The encoding "{encoding}" is unknown. Try cp1252.')
    try:
        candidates = [Columns.model_validate(dict(given))] if given else _layouts(trained_on)
    except ValidationError:
        raise NlituneError(
            f"Columns give premise, hypothesis or label a name or a number from 1, unlike {given}."
        ) from None
    is_file = isinstance(source, str | os.PathLike | InputFile)
    read = (
        partial(read_pairs, source, encoding=encoding) if is_file else partial(frame_pairs, source)
    )
    problems = []
    for columns in candidates:
        try:
            found = read(columns=columns, needs_labels=needs_labels, group_column=group_column)
        except NlituneError as error:
            problems.append(str(error))
            continue
        found.reading.log_warnings()
        return found
    raise NlituneError("\nRead another way: ".join(dict.fromkeys(problems)))


def label_meanings(file: PairFile, manifest: Manifest, known: KnownPairs | None) -> dict[str, str]:
    """The training data's `labels`. Its numbers hold only for a file of that data's own pairs."""
    meant = {label: label for label in manifest.label_names if label in SPELLINGS}
    meant |= {label_name(given): label_name(to) for given, to in manifest.label_map.items()}
    named = {key: to for key, to in meant.items() if not is_position(key) or to in UNLABELLED}
    if named == meant or not known:
        return named
    try:
        labelled = zip(file.pairs, gold_labels(file, meant), strict=True)
    except NlituneError:  # the file says itself that its numbers mean something else
        return named
    pairs = [pair._replace(label=label) for pair, label in labelled if label]
    return meant if known.vouch_for(pairs, manifest.label_names) else named


def labelled_pairs(file: PairFile, label_map: Mapping[str, str]) -> list[Pair]:
    """The pairs that can be scored, with their labels under the training data's names."""
    kept = keep_labelled(file, label_map, "datasets.NAME")
    file.reading.log_warnings()
    return kept.pairs


def gold_labels(file: PairFile, label_map: Mapping[str, str]) -> list[str | None]:
    """Each pair's label under the training data's names, or None where it has none."""
    renamed = renaming(file, label_map)
    labels = (renamed.get(pair.label, pair.label) for pair in file.pairs)
    return [None if label in UNLABELLED else label for label in labels]


def _layouts(trained_on: Columns) -> list[Columns]:
    if trained_on == Columns():
        return [trained_on]
    # Numbers fit any file, and would take a header for a pair, so names get their chance first.
    is_numbered = isinstance(trained_on.premise, int) or isinstance(trained_on.hypothesis, int)
    return [Columns(), trained_on] if is_numbered else [trained_on, Columns()]
