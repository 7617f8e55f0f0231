"""The folders that Hugging Face's `save_to_disk` writes, of one split or of several."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from nlitune.data.corpora.columns import PairReading
from nlitune.data.corpora.conventions import SPLIT_NAMES
from nlitune.data.files import InputFile
from nlitune.data.tables.arrow import class_names
from nlitune.data.tables.headers import Row
from nlitune.data.tables.reading import read_table
from nlitune.errors import NlituneError, suggest

_SPLITS, _SHARDS, _FEATURES = "dataset_dict.json", "state.json", "dataset_info.json"


def is_saved(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (_SPLITS, _SHARDS))


def splits_in(folder: Path) -> list[str]:
    """The names of a saved `DatasetDict`'s splits; none for anything else."""
    return _names(folder / _SPLITS, "splits") if (folder / _SPLITS).is_file() else []


def by_split(names: Collection[str]) -> dict[str, list[str]]:
    """The names that stand for train, dev and test.

    Where no name is a split's own, it is made of its parts: ANLI's `train_r1` and `train_r2`, or
    MultiNLI's `validation_matched` and `validation_mismatched`.
    """
    found: dict[str, list[str]] = {}
    for name in names:
        if split := SPLIT_NAMES.get(re.split(r"[\W_\d]", name.lower())[0]):
            found.setdefault(split, []).append(name)
    return {
        split: [name for name in parts if name.lower() in SPLIT_NAMES] or parts
        for split, parts in found.items()
    }


def unused_splits(names: Collection[str], where: str) -> list[str]:
    """A warning for each that stands for none of the three."""
    used = {name for parts in by_split(names).values() for name in parts}
    return [f'{where}: the split "{name}" is not used.' for name in names if name not in used]


def read_saved(reading: PairReading) -> Iterator[Row]:
    """The rows of one split's folder, or of the splits that `member` names, as in `a+b`."""
    places, first = count(1), None
    for folder in _folders(reading.file):
        named = class_names(_read_json(folder / _FEATURES).get("features"))
        for name in _names(folder / _SHARDS, "_data_files"):
            shard = replace(reading, file=InputFile(folder / name), class_names=named)
            for _, cells in read_table(shard, {}):
                if first is None:
                    first = shard
                    vars(reading).update(vars(shard), file=reading.file)
                elif shard is not first and _layout(shard) != _layout(first):
                    raise NlituneError(f"{shard.file} has other columns than {first.file}.")
                yield next(places), cells


def _layout(reading: PairReading) -> tuple[object, ...]:
    return reading.found_columns, reading.rivals, reading.class_names


def _folders(file: InputFile) -> list[Path]:
    if not (splits := splits_in(file.path)):
        if file.member:
            raise NlituneError(f'{file.path} is one split, so it has no member "{file.member}".')
        return [file.path]
    if not file.member and len(splits) > 1:
        raise NlituneError(
            f"{file.path} has the splits {', '.join(splits)}. Name one with --member, or as "
            f'{{ path = "{file.path.name}", member = "{splits[0]}" }}.'
        )
    chosen = file.member.split("+") if file.member else splits
    for name in (name for name in chosen if name not in splits):
        raise NlituneError(f'{file.path} has no split "{name}". {suggest(name, splits)}')
    return [file.path / name for name in chosen]


def _names(path: Path, key: str) -> list[str]:
    """What a file lists under a key, each of which lies beside it."""
    listed = _read_json(path).get(key)
    names = [
        each.get("filename") if isinstance(each, dict) else each
        for each in (listed if isinstance(listed, list) else [None])
    ]
    if not all(isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name) for name in names):
        raise NlituneError(f'{path} is damaged: "{key}" is not a list of names.')
    return list(map(str, names))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise NlituneError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise NlituneError(f"{path} is truncated or damaged ({error}).") from None
