"""A dataset given in Python, stored as files so that any worker can read it later."""

import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from nlitune.data.cache import digest
from nlitune.data.corpora.columns import PairReading
from nlitune.data.corpora.conventions import SPLIT_NAMES
from nlitune.data.corpora.pairs import PairFile, collect_pairs
from nlitune.data.corpora.records import record_rows
from nlitune.data.corpora.saved import by_split, unused_splits
from nlitune.data.files import InputFile
from nlitune.data.labels import NO_LABELS, by_class_name, is_unlabelled, keep_labelled
from nlitune.data.tables.arrow import class_names
from nlitune.errors import NlituneError, suggest
from nlitune.home import Home, atomic_write
from nlitune.specs.datasets import SPLITS, DatasetSpec
from nlitune.specs.spec import complaint

logger = logging.getLogger(__name__)

FOLDER = Path("datasets")
"""Where the files lie in the home."""

_OPTIONS = (
    DatasetSpec.model_fields.keys()
    - {"name", "file", "like", "encoding", "split_column"}
    - {*SPLITS}
)
_FORMS = (
    "Give a DataFrame with the columns premise, hypothesis and label, a Hugging Face DatasetDict, "
    'or {"train": frame, "dev": frame, "test": frame, "language": "pt"}.'
)


def store_frames(name: str, given: object, home: Home) -> DatasetSpec:
    """Store a table, or a mapping of splits and options. The paths are relative to the home."""
    argument = f'datasets["{name}"]'
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name):
        raise NlituneError(f"{argument}: a name may hold only letters, digits and underscores.")
    entries = dict(given) if isinstance(given, Mapping) else {"train": given}
    options = {key: entries.pop(key) for key in _OPTIONS & entries.keys()}
    if isinstance(labels := options.get("labels"), Mapping):
        options["labels"] = {str(label): name for label, name in labels.items()}
    tables = _by_split(entries, argument)
    try:
        unstored = {"name": name, "language": "en", "train": FOLDER}
        dataset = DatasetSpec.model_validate(unstored | options)
    except ValidationError as error:
        raise NlituneError(f"{argument}: {complaint(error)[1]}") from None
    files: dict[str, Any] = {}
    for split, parts in tables.items():
        where = f"{argument} ({split})" if isinstance(given, Mapping) else argument
        group = dataset.group_column if split == "train" else None
        file = _joined(
            parts, where, columns=dataset.columns, as_written=dataset.as_written, group_column=group
        )
        if split != "train" and _is_hugging_face(parts[0]) and is_unlabelled(file):
            logger.warning("%s", NO_LABELS.format(where, split))
            continue
        keep_labelled(file, dataset.labels, f"datasets.{name}")  # its errors name the frame's row
        if file.reading.reasons:  # the stored file has only blanks in their place
            file.reading.log_warnings()
        if file.reading.classes and dataset.labels:  # and names in place of numbers
            files["labels"] = by_class_name(dataset.labels, file.reading)
        if len(tables) == 1 and (columns := file.reading.split_candidates):
            remedy = f'dict(list(frame.groupby("{columns[0]}")))'
            logger.warning("%s is split at random. To follow its column, give %s.", where, remedy)
        files[split] = _stored(file, f"{name}-{split}", home)
    keys = dataset.model_dump(exclude={"columns"}, exclude_unset=True)
    grouped = {"group_column": "group"} if dataset.group_column else {}
    return DatasetSpec.model_validate(keys | grouped | files)


def frame_pairs(table: Any, where: str = "The DataFrame", **options: Any) -> PairFile:
    """The pairs of a DataFrame or a Hugging Face Dataset, which messages call `where`."""
    frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    if not isinstance(frame, pd.DataFrame):
        raise NlituneError(f"{where} is a {type(table).__name__}, not a table. {_FORMS}")
    if frame.empty:
        raise NlituneError(f"{where} has no pairs.")
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise NlituneError(f'{where} has two columns named "{twice}". Remove one.')
    records = frame.astype(object).where(frame.notna(), None).rename(columns=str).to_dict("records")
    reading = PairReading(InputFile(Path(where)), unit="row", **options)
    if _is_hugging_face(table):
        reading.class_names = class_names(table.features)
    return collect_pairs(record_rows(enumerate(records), reading), reading)


def _is_hugging_face(table: object) -> bool:
    return hasattr(table, "features") and not isinstance(table, pd.DataFrame)


def _joined(tables: list[Any], where: str, **options: Any) -> PairFile:
    first, *others = (frame_pairs(table, where, **options) for table in tables)
    return PairFile([pair for file in (first, *others) for pair in file.pairs], first.reading)


def _by_split(entries: dict[Any, Any], argument: str) -> dict[str, list[Any]]:
    """The tables of each split. Only a Hugging Face dataset's may have other names."""
    named = {str(key): table for key, table in entries.items()}
    for key, table in named.items():
        if key.lower() not in SPLIT_NAMES and not _is_hugging_face(table):
            hint = suggest(key, [*SPLITS, *_OPTIONS - {"premises"}])
            raise NlituneError(f'{argument}: "{key}" is no split or option. {hint} {_FORMS}')
    found = by_split(named)
    for split, keys in found.items():
        if len(keys) > 1 and keys[1].lower() in SPLIT_NAMES:
            raise NlituneError(
                f'{argument} has two {split} splits. Remove "{keys[1]}" or the other.'
            )
    if "train" not in found:
        raise NlituneError(f'{argument} has no "train". {_FORMS}')
    for warning in unused_splits(named, argument):
        logger.warning("%s", warning)
    return {split: [named[key] for key in keys] for split, keys in found.items()}


def _stored(file: PairFile, stem: str, home: Home) -> Path:
    keys = ["premise", "hypothesis", "label"] + ["group"] * bool(file.reading.group_column)
    rows = ({key: getattr(pair, key) for key in keys} for pair in file.pairs)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    path = FOLDER / f"{stem}-{digest(text)}.jsonl"
    target = home.root / path
    try:
        if not target.exists() or target.read_bytes() != text.encode():
            with atomic_write(target) as scratch:
                scratch.write_bytes(text.encode())
    except OSError as error:
        raise NlituneError(f"Cannot write in {target.parent}: {error.strerror}.") from None
    return path
