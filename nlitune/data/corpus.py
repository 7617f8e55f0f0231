"""A dataset as word ids, before any embedding is chosen."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np
from numpy.typing import NDArray

from nlitune.data.cache import Arrays, Entry, Facts, digest
from nlitune.data.corpora.columns import SENTENCES
from nlitune.data.corpora.pairs import PairFile
from nlitune.data.encoded import BLANK, EncodedSplit, TokenIds
from nlitune.data.leaks import find_leaks
from nlitune.data.splits import Splits, read_splits, splits_state
from nlitune.data.text import Tokenizer
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec, TextRule

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Corpus:
    """The splits over one vocabulary, which is sorted."""

    splits: dict[str, EncodedSplit]
    label_names: tuple[str, ...]
    words: tuple[str, ...]  # by word id; words[BLANK] is ""
    fingerprint: str
    warnings: tuple[str, ...]

    def sentences(self, split: str) -> list[list[str]]:
        """The words of a split's premises, and then of its hypotheses."""
        return [
            [self.words[id] for id in side.ids[start:end].tolist() if id != BLANK]
            for side in (self.splits[split].premises, self.splits[split].hypotheses)
            for start, end in pairwise(side.offsets.tolist())
        ]

    def word_counts(self) -> NDArray[np.int64]:
        """How often each word occurs, over all the splits."""
        counts = np.zeros(len(self.words), np.int64)
        for split in self.splits.values():
            for side in (split.premises, split.hypotheses):
                counts += np.bincount(side.ids, minlength=len(counts))
        counts[BLANK] = 0
        return counts


def load_corpus(dataset: DatasetSpec, home: Home, text: TextRule | None = None) -> Corpus:
    """The encoded dataset, from the cache unless a file or a setting has changed.

    `text` is another rule for the words of the same pairs.
    """

    def build() -> tuple[Facts, Arrays]:
        logger.info("Reading the dataset %s", dataset.name)
        splits = read_splits(dataset, home)
        if len(labels := {pair.label for pair in splits.parts["train"].pairs}) < 2:
            raise NlituneError(
                f"{splits.parts['train'].reading.file}: every training pair has the label "
                f'"{labels.pop()}", and at least two labels are needed.'
            )
        return _encode(splits, dataset.model_copy(update={"text": text or dataset.text}))

    identity = dataset.model_dump(exclude={"substitutions", "language"})
    entry = Entry.of(home, "corpus", identity=[identity, text], state=splits_state(dataset))
    return _assemble(*entry.read_or_build(build))


def load_corpus_leniently(dataset: DatasetSpec, home: Home) -> Corpus:
    """The same, split at spaces if the text rule finds no word, which a transformer accepts."""
    try:
        return load_corpus(dataset, home)
    except NlituneError:
        return load_corpus(dataset, home, "tokenized")


def count_leaks(dataset: DatasetSpec, home: Home) -> dict[str, int]:
    """How many dev pairs, and how many test pairs, occur in training in either order."""
    corpus = load_corpus_leniently(dataset.model_copy(update={"premises": True}), home)
    leaks = [leak for leak in find_leaks(corpus.splits) if leak.source == "train"]
    return {"dev": 0, "test": 0} | {leak.split: leak.same + leak.swapped for leak in leaks}


def encode_corpus(splits: Splits, dataset: DatasetSpec) -> Corpus:
    """Encode pairs that have been read already, without the cache."""
    return _assemble(*_encode(splits, dataset))


def _encode(splits: Splits, dataset: DatasetSpec) -> tuple[Facts, Arrays]:
    tokenize = Tokenizer(dataset)
    ids: dict[str, int] = defaultdict(count(BLANK + 1).__next__, {"": BLANK})
    arrays: Arrays = {}
    for name, split in splits.parts.items():
        for side in SENTENCES:
            sentences = _encode_side(split, side, tokenize, ids)
            arrays |= {f"{name}_{side}": sentences.ids, f"{name}_{side}_ends": sentences.offsets}
        labels = [splits.label_names.index(pair.label) for pair in split.pairs]
        arrays[f"{name}_labels"] = np.array(labels, np.int64)
    words = sorted(ids)
    renumbered = np.argsort([ids[word] for word in words]).astype(np.int32)
    for key in (f"{name}_{side}" for name in splits.parts for side in SENTENCES):
        arrays[key] = renumbered[arrays[key]]
    if len(words) == 1:
        raise NlituneError(
            f'No sentence of {dataset.name} has a word under the rule text = "{dataset.text}". '
            f"Check text and columns under [datasets.{dataset.name}]."
        )
    encoded = _splits(arrays)
    leaks = [f"{dataset.name}: {leak}" for leak in find_leaks(encoded) if dataset.premises]
    facts = {
        "label_names": splits.label_names,
        "words": words,
        "fingerprint": digest(splits.label_names, words, *arrays.values()),
        "warnings": [*splits.warnings, *_text_warnings(encoded, words, dataset), *leaks],
    }
    return facts, arrays


def _encode_side(split: PairFile, side: str, tokenize: Tokenizer, ids: dict[str, int]) -> TokenIds:
    sentences = []
    for pair in split.pairs:
        try:
            sentences.append([ids[word] for word in tokenize(getattr(pair, side))])
        except NlituneError as error:
            raise split.reading.error(pair.place, str(error)) from None
    return TokenIds.from_lists(sentences)


def _text_warnings(
    splits: dict[str, EncodedSplit], words: list[str], dataset: DatasetSpec
) -> list[str]:
    """Signs that the text rule does not suit the text."""
    sides = [split.hypotheses for split in splits.values()]
    sides += [split.premises for split in splits.values() if dataset.premises]
    warnings = []
    if wordless := sum(int((side.ids == BLANK).sum()) for side in sides):
        warnings.append(
            f"{dataset.name}: {wordless:,} of its sentences have no word under the rule "
            f'text = "{dataset.text}", and are read as one blank.'
        )
    unspaced = sum(len(word) > 4 and "\u3040" <= word[0] <= "\u9fff" for word in words)
    if dataset.text != "tokenized" and unspaced > len(words) / 2:
        warnings.append(
            f"{dataset.name} looks like Chinese or Japanese, whose sentences are being read as "
            f'single words. Set text = "standard" under [datasets.{dataset.name}].'
        )
    return warnings


def _splits(arrays: Arrays) -> dict[str, EncodedSplit]:
    def split(name: str) -> EncodedSplit:
        sides = (TokenIds(arrays[f"{name}_{s}"], arrays[f"{name}_{s}_ends"]) for s in SENTENCES)
        return EncodedSplit(next(sides), next(sides), arrays[f"{name}_labels"])

    return {name: split(name) for name in dict.fromkeys(key.partition("_")[0] for key in arrays)}


def _assemble(facts: Facts, arrays: Arrays) -> Corpus:
    return Corpus(
        splits=_splits(arrays),
        label_names=tuple(facts["label_names"]),
        words=tuple(facts["words"]),
        fingerprint=facts["fingerprint"],
        warnings=tuple(facts["warnings"]),
    )
