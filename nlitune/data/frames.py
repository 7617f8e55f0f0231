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
from nlitune.data.corpora.pairs import PairFile, collect_pairs
from nlitune.data.corpora.records import record_rows
from nlitune.data.files import InputFile
from nlitune.data.labels import keep_labelled
from nlitune.data.splits import SPLIT_NAMES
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
    files = {}
    for split, table in tables.items():
        where = f"{argument} ({split})" if isinstance(given, Mapping) else argument
        file = frame_pairs(table, where, columns=dataset.columns)
        keep_labelled(file, dataset.labels, f"datasets.{name}")  # its errors name the frame's row
        if len(tables) == 1 and (columns := file.reading.split_candidates):
            remedy = f'dict(list(frame.groupby("{columns[0]}")))'
            logger.warning("%s is split at random. To follow its column, give %s.", where, remedy)
        files[split] = _stored(file, f"{name}-{split}", home)
    return DatasetSpec.model_validate(
        dataset.model_dump(exclude={"columns"}, exclude_unset=True) | files
    )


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
    features = getattr(table, "features", None) if frame is not table else None
    for column, feature in (features or {}).items():
        if names := getattr(feature, "names", None):  # a ClassLabel; -1 has no name, so no label
            frame[column] = frame[column].map(dict(enumerate(names)))
    records = frame.astype(object).where(frame.notna(), None).rename(columns=str).to_dict("records")
    reading = PairReading(InputFile(Path(where)), unit="row", **options)
    return collect_pairs(record_rows(enumerate(records), reading), reading)


def _by_split(entries: dict[Any, Any], argument: str) -> dict[str, Any]:
    tables = {}
    for key, table in entries.items():
        if not (split := SPLIT_NAMES.get(str(key).lower())):
            hint = suggest(str(key), [*SPLITS, *_OPTIONS - {"premises"}])
            raise NlituneError(f'{argument}: "{key}" is no split or option. {hint} {_FORMS}')
        if split in tables:
            raise NlituneError(f'{argument} has two {split} splits. Remove "{key}" or the other.')
        tables[split] = table
    if "train" not in tables:
        raise NlituneError(f'{argument} has no "train". {_FORMS}')
    return tables


def _stored(file: PairFile, stem: str, home: Home) -> Path:
    keys = ("premise", "hypothesis", "label")
    text = "".join(json.dumps(dict(zip(keys, pair, strict=False))) + "\n" for pair in file.pairs)
    path = FOLDER / f"{stem}-{digest(text)}.jsonl"
    target = home.root / path
    try:
        if not target.exists() or target.read_bytes() != text.encode():
            with atomic_write(target) as scratch:
                scratch.write_bytes(text.encode())
    except OSError as error:
        raise NlituneError(f"Cannot write in {target.parent}: {error.strerror}.") from None
    return path
