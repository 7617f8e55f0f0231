"""Reading a file of pairs that are to be labelled."""

import logging
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from nlitune.data.corpora.pairs import PairFile, label_name, read_pairs
from nlitune.data.labels import UNLABELLED
from nlitune.errors import NlituneError
from nlitune.specs.datasets import Columns

logger = logging.getLogger(__name__)


def read_new_pairs(
    file: Path, given: Mapping[str, str | int] | None, trained_on: Columns, encoding: str | None
) -> PairFile:
    """Read by the columns given, else by the training data's or by the usual names."""
    try:
        "".encode(encoding or "utf-8")
        candidates = [Columns.model_validate(dict(given))] if given else _layouts(trained_on)
    except LookupError:
        raise NlituneError(f'The encoding "{encoding}" is unknown. Try cp1252.') from None
    except ValidationError:
        raise NlituneError(
            f"Columns give premise, hypothesis or label a name or a number from 1, unlike {given}."
        ) from None
    problems = []
    for columns in candidates:
        try:
            found = read_pairs(file, columns=columns, encoding=encoding, needs_labels=False)
        except NlituneError as error:
            problems.append(str(error))
            continue
        for warning in found.reading.warnings:
            logger.warning("%s", warning)
        return found
    raise NlituneError("\nRead another way: ".join(dict.fromkeys(problems)))


def gold_labels(file: PairFile, label_map: Mapping[str, str]) -> list[str | None]:
    """Each pair's label under the training data's names, or None where it has none."""
    renamed = {label_name(given): label_name(name) for given, name in label_map.items()}
    labels = (renamed.get(pair.label, pair.label) for pair in file.pairs)
    return [None if label in UNLABELLED else label for label in labels]


def _layouts(trained_on: Columns) -> list[Columns]:
    if trained_on == Columns():
        return [trained_on]
    # Numbers fit any file, and would take a header for a pair, so names get their chance first.
    is_numbered = isinstance(trained_on.premise, int) or isinstance(trained_on.hypothesis, int)
    return [Columns(), trained_on] if is_numbered else [trained_on, Columns()]
