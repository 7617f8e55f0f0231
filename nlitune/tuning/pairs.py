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

UNKNOWN = "und"
FEWEST_PAIRS = 20
FEWEST_TO_CHOOSE_BY = 200
"""With a smaller dev split, the choice is made by cross-validation."""
FOLDS = 3
"""Each is a network to train, so five would take twice the time."""
MOST_DEV, MOST_TEST = 1000, 2000
"""More pairs than these tell little more, and take time from training."""
SURE_SHARE = 0.8
"""Of the passages, so many must seem to be in one language."""


@dataclass(frozen=True)
class TuningData:
    dataset: DatasetSpec
    splits: Splits
    language: str | None  # None where it cannot be told
    frames: DatasetSpec | None  # `dataset` as the home keeps it, unless a TOML file names it
    is_copy: bool  # of a file's splits, so that reading `frames` gives none of the file's warnings

    @property
    def folds(self) -> int:
        return 1 if len(self.splits.parts["dev"].pairs) >= FEWEST_TO_CHOOSE_BY else FOLDS


def read_data(
    data: Any,
    columns: Mapping[str, str | int] | None,
    language: str | None,
    catalog: Catalog,
    home: Home,
    budget: Budget,
) -> TuningData:
    """Read and divide DATA, and refuse now what no model could be tuned on."""
    frames = None
    if isinstance(data, str | os.PathLike):
        dataset = dataset_from(data, catalog, columns=columns)
    else:
        tables = data if isinstance(data, Mapping) else {"train": data}
        frames = store_frames("pairs", {**tables, "columns": columns} if columns else data, home)
        dataset = frames.anchored(home.root)
    is_configured = isinstance(data, str) and data in catalog.datasets
    with budget.paused():
        files = corpus_files(dataset, home)
    splits = read_splits(dataset, home)
    changes: dict[str, Any] = {}
    may_follow = "file" in files and not is_configured
    if may_follow and (own := splits.parts["train"].reading.split_candidates):
        changes["split_column"] = own[0]
        splits = read_splits(dataset.under(changes), home)
    if len(splits.parts["dev"].pairs) > 2 * MOST_DEV:
        changes |= _fewer_held_out(
            dataset, splits, is_whole=len(files) == 1 and not (changes or is_configured)
        )
        splits = read_splits(dataset.under(changes), home)
    _check(splits)
    is_stated = is_configured or (isinstance(data, Mapping) and "language" in data)
    language = language or (dataset.language if is_stated else _language_of(splits))
    changes["language"] = language or UNKNOWN
    if frames:
        frames = frames.under(changes)
    if is_copy := not (frames or is_configured):  # then no later command needs the file
        tables = {name: _table(part.pairs) for name, part in splits.parts.items()}
        frames = store_frames(dataset.name, tables | {"language": changes["language"]}, home)
    return TuningData(dataset.under(changes), splits, language, frames, is_copy)


def _table(pairs: list[Pair]) -> Any:
    return pd.DataFrame([pair[:3] for pair in pairs], columns=Pair._fields[:3])


def _fewer_held_out(dataset: DatasetSpec, splits: Splits, is_whole: bool) -> dict[str, Any]:
    """A test split that the data brings stays whole."""
    if not is_whole:
        return {"sample": dataset.sample.model_dump() | {"dev": MOST_DEV}}
    pairs = sum(len(part.pairs) for part in splits.parts.values())
    dev, test = MOST_DEV / pairs, MOST_TEST / pairs
    return {"split_fractions": (1 - dev - test, dev, test)}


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
