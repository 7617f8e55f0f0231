"""Pairs known by their text, whatever the names of their files and their dataset."""

import re
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from nlitune.data.cache import Arrays, Entry, Facts, digest
from nlitune.data.sources import corpus_inputs
from nlitune.data.splits import read_splits
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A dataset's test pairs."""

    fingerprint: str  # of their text, their labels and their order
    clusters: NDArray[np.int64]  # (pairs,): the position of the first pair with the same premise


def held_out(dataset: DatasetSpec, home: Home) -> HeldOut:
    """The same with and without premises, since both are tested on the same pairs."""
    dataset = dataset.model_copy(update={"premises": True})

    def build() -> tuple[Facts, Arrays]:
        pairs = read_splits(dataset, home).parts["test"].pairs
        first: dict[str, int] = {}
        clusters = [first.setdefault(_bare(pair.premise), at) for at, pair in enumerate(pairs)]
        fingerprint = "h" + digest([pair[:3] for pair in pairs])  # no number to a spreadsheet
        return {"fingerprint": fingerprint}, {"clusters": np.array(clusters, np.int64)}

    state = [given.state() for given in corpus_inputs(dataset).values()]
    entry = Entry.of(home, "held-out", identity=dataset.model_dump(), state=state)
    facts, arrays = entry.read_or_build(build)
    return HeldOut(facts["fingerprint"], arrays["clusters"])


def _bare(sentence: str) -> str:
    """Without case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", sentence).casefold()) or sentence
