"""The user's pairs as a dataset that any later command finds, and their language."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nlitune.data.corpora.pairs import Pair
from nlitune.data.frames import store_frames
from nlitune.data.given import dataset_from
from nlitune.data.sources import corpus_files
from nlitune.data.splits import Splits, read_splits
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog
from nlitune.tuning.budget import Budget
from nlitune.tuning.holding import resized

UNKNOWN = "und"
FEWEST_PAIRS = 20
SURE_SHARE = 0.8
"""Of the passages, so many must seem to be in one language."""


@dataclass(frozen=True)
class TuningData:
    dataset: DatasetSpec
    splits: Splits
    language: str | None  # None where it cannot be told
    frames: DatasetSpec | None  # `dataset` as the home keeps it, unless a TOML file names it
    is_copy: bool  # of `splits`, so that reading `frames` gives none of their warnings


def read_data(
    data: Any,
    columns: Mapping[str, str | int] | None,
    language: str | None,
    catalog: Catalog,
    home: Home,
    budget: Budget,
) -> TuningData:
    """Read and divide DATA, and refuse now what no model could be tuned on."""
    is_configured = isinstance(data, str) and data in catalog.datasets
    frames = None if isinstance(data, str | os.PathLike) else _stored(data, columns, home)
    dataset = frames.anchored(home.root) if frames else dataset_from(data, catalog, columns=columns)
    with budget.paused():
        files = corpus_files(dataset, home)
    given = read_splits(dataset, home)
    own = given.parts["train"].reading.split_candidates
    if has_column := bool(own) and "file" in files and not is_configured:
        given = read_splits(dataset.under({"split_column": own[0]}), home)
    _check(given)
    splits = resized(given, were_dealt=len(files) == 1 and not (has_column or is_configured))
    is_stated = is_configured or (isinstance(data, Mapping) and "language" in data)
    language = language or (dataset.language if is_stated else _language_of(splits))
    spoken = {"language": language or UNKNOWN}
    # With a copy, no later command needs the file, nor the way in which it was divided.
    if is_copy := splits is not given or not (frames or is_configured):
        tables = {name: _table(part.pairs) for name, part in splits.parts.items()}
        frames = store_frames(dataset.name, tables | {"remove_leaks": dataset.remove_leaks}, home)
    frames = frames.under(spoken) if frames else None
    return TuningData(dataset.under(spoken), splits, language, frames, is_copy)


def _stored(data: Any, columns: Mapping[str, str | int] | None, home: Home) -> DatasetSpec:
    tables = data if isinstance(data, Mapping) else {"train": data}
    return store_frames("pairs", {**tables, "columns": columns} if columns else data, home)


def _table(pairs: list[Pair]) -> Any:
    return pd.DataFrame([pair[:3] for pair in pairs], columns=Pair._fields[:3])


def _check(splits: Splits) -> None:
    train = splits.parts["train"]
    if (pairs := sum(len(part.pairs) for part in splits.parts.values())) < FEWEST_PAIRS:
        raise NlituneError(
            f"{train.reading.file} has {pairs} labelled pairs, and tune needs at least "
            f"{FEWEST_PAIRS}. To label pairs with no training, run: nlitune predict nliminilm FILE"
        )
    if len(labels := {pair.label for pair in train.pairs}) < 2:
        raise NlituneError(
            f'{train.reading.file}: every training pair has the label "{labels.pop()}", and at '
            "least two labels are needed."
        )


def _language_of(splits: Splits) -> str | None:
    """One sentence says too little, so passages of several vote."""
    import py3langid

    pairs = splits.parts["train"].pairs
    drawn = pairs[:: max(1, len(pairs) // 100)]
    passages = (
        " ".join(f"{pair.premise[:500]} {pair.hypothesis[:500]}" for pair in drawn[at : at + 5])
        for at in range(0, len(drawn), 5)
    )
    votes = Counter(py3langid.classify(passage)[0] for passage in passages)
    language, count = votes.most_common(1)[0]
    return language if count >= SURE_SHARE * votes.total() else None
