"""A dataset's labelled pairs, divided into train, dev and test."""

import hashlib
import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from nlitune.data.cache import digest
from nlitune.data.corpora.conventions import SPLIT_NAMES
from nlitune.data.corpora.pairs import Pair, PairFile, read_pairs
from nlitune.data.corpora.saved import splits_in, unused_splits
from nlitune.data.labels import NO_LABELS, in_order, is_unlabelled, keep_labelled, stray_label
from nlitune.data.sources import corpus_files, dataset_availability
from nlitune.data.text import Tokenizer
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import SPLITS, DatasetSpec

_FULL_VOTE = 5
"""SNLI had some of its pairs labelled by five people. A sample prefers those."""


@dataclass(frozen=True)
class Splits:
    """A dataset before its sentences are split into words."""

    parts: dict[str, PairFile]  # train, dev, test
    label_names: tuple[str, ...]
    skipped: int
    warnings: list[str]

    @property
    def fingerprint(self) -> str:
        """Of the text and the label of every pair, whatever file or format they came from."""
        parts = self.parts.items()
        return digest(self.label_names, {name: [p[:3] for p in part.pairs] for name, part in parts})


def read_splits(dataset: DatasetSpec, home: Home, group_column: str | None = None) -> Splits:
    """Read a dataset's files, downloading them if need be, and divide and sample them."""
    heading = f"datasets.{dataset.name}"
    files = _read_files(dataset, home, group_column=group_column)
    warnings = [warning for file in files.values() for warning in file.reading.warnings]
    parts = dict(files)
    if whole := files.get("file"):
        parts = _by_column(whole) if dataset.split_column else {"train": whole}
        if whole.reading.split_candidates and not dataset.split_column:
            warnings.append(
                f"{whole.reading.file} is split at random. To follow its own column, set "
                f'split_column = "{whole.reading.split_candidates[0]}" under [{heading}].'
            )
    parts |= _carved(parts, dataset)
    for name in ("dev", "test", "train"):
        if name == "train" and dataset.remove_leaks:
            parts[name] = _without_leaks(parts, dataset)
        if wanted := getattr(dataset.sample, name):
            if wanted > (size := len(parts[name].pairs)):
                warnings.append(
                    f"{dataset.name} wants {wanted:,} {name} pairs, and takes all {size:,} that "
                    f"{parts[name].reading.file} has."
                )
            parts[name] = _sampled(parts[name], wanted, dataset.split_seed)
    parts = {name: parts[name] for name in SPLITS}
    if not dataset.premises:
        for part in parts.values():
            part.pairs[:] = [pair._replace(premise="") for pair in part.pairs]
    skipped = sum(file.reading.skipped for file in files.values())
    names = _label_names(parts, heading)
    unseen = set(names) - {pair.label for pair in parts["train"].pairs}
    warnings += [f'{dataset.name}: no training pair has the label "{x}".' for x in sorted(unseen)]
    return Splits(parts, names, skipped, warnings)


def read_unsplit(dataset: DatasetSpec, home: Home) -> Splits:
    """A dataset's one file as a single part, however few its pairs or labels."""
    file = _read_files(dataset, home)["file"]
    names = in_order({pair.label for pair in file.pairs})
    return Splits({"all": file}, names, file.reading.skipped, file.reading.warnings)


def count_trained_on(pairs: list[Pair], dataset: DatasetSpec, home: Home) -> int:
    """How many of some pairs occur in a dataset's training split. Downloads nothing."""
    if (state := dataset_availability(dataset, home)) not in ("local", "downloaded"):
        raise InputUnavailableError(f"The files of {dataset.name} are not at hand ({state}).")
    splits = read_splits(dataset.model_copy(update={"premises": True}), home)
    return sum(_occur_in(splits.parts["train"].pairs, pairs, dataset))


def _read_files(dataset: DatasetSpec, home: Home, **options: Any) -> dict[str, PairFile]:
    keys = ("columns", "split_column", "encoding", "as_written")
    options |= {key: getattr(dataset, key) for key in keys}
    files, notes = {}, []
    for key, source in corpus_files(dataset, home).items():
        file = read_pairs(source, **options)
        if key != "train" and key not in dataset.sources and is_unlabelled(file):
            notes.append(NO_LABELS.format(source, key))
        else:
            files[key] = keep_labelled(file, dataset.labels, f"datasets.{dataset.name}")
    if dataset.file and (train := files.get("train")):
        folder = train.reading.file.path
        train.reading.warnings += [*notes, *unused_splits(splits_in(folder), str(folder))]
    return files


def _by_column(file: PairFile) -> dict[str, PairFile]:
    parts: dict[str, PairFile] = {}
    for pair in file.pairs:
        if pair.split not in SPLIT_NAMES:
            problem = f'the split "{pair.split}" is not one of {", ".join(SPLIT_NAMES)}.'
            raise file.reading.error(pair.place, problem)
        parts.setdefault(SPLIT_NAMES[pair.split], PairFile([], file.reading)).pairs.append(pair)
    if "train" not in parts:
        raise NlituneError(f'{file.reading.file}: no labelled pair has the split "train".')
    return parts


def _carved(parts: dict[str, PairFile], dataset: DatasetSpec) -> dict[str, PairFile]:
    """The training split divided between itself and the splits that have no pairs of their own."""
    shares = {
        name: share
        for name, share in zip(SPLITS, dataset.split_fractions, strict=True)
        if name == "train" or name not in parts
    }
    if len(shares) == 1:
        return {}
    train = parts["train"]
    left = _shuffled(train.pairs, f"split {dataset.split_seed}")
    if len(left) < len(shares):
        raise NlituneError(f"{train.reading.file} has too few pairs to split: {len(left)}.")
    carved = {}
    for later, (name, share) in zip(range(len(shares))[::-1], shares.items(), strict=True):
        size = math.ceil(round(len(train.pairs) * share / sum(shares.values()), 6))
        size = min(max(size, 1), len(left) - later) if later else len(left)
        carved[name] = PairFile(sorted(left[:size], key=attrgetter("place")), train.reading)
        left = left[size:]
    return carved


def _sampled(split: PairFile, size: int, seed: int) -> PairFile:
    drawn = sorted(_shuffled(split.pairs, f"sample {seed}"), key=lambda p: p.votes < _FULL_VOTE)
    return PairFile(sorted(drawn[:size], key=attrgetter("place")), split.reading)


def _without_leaks(parts: dict[str, PairFile], dataset: DatasetSpec) -> PairFile:
    train = parts["train"]
    leaked = _occur_in(parts["dev"].pairs + parts["test"].pairs, train.pairs, dataset)
    if not (kept := [pair for pair, leaks in zip(train.pairs, leaked, strict=True) if not leaks]):
        raise NlituneError(f"{train.reading.file}: every training pair is also in dev or test.")
    return PairFile(kept, train.reading)


def _occur_in(others: list[Pair], pairs: list[Pair], dataset: DatasetSpec) -> list[bool]:
    """Whether each of `pairs` has the words of one of `others`, in either order."""
    tokenize = Tokenizer(dataset)

    def words(pair: Pair) -> frozenset[tuple[str, ...]]:
        return frozenset(tuple(tokenize(sentence)) for sentence in pair[:2])

    known = set(map(words, others))
    return [words(pair) in known for pair in pairs]


def _shuffled(pairs: list[Pair], salt: str) -> list[Pair]:
    """The pairs in the order of a hash of their sentences.

    That depends neither on the order of the file nor on a library's random generator, and it
    puts a repeated or swapped pair beside its twin, so that the two fall in the same split.
    """

    def rank(pair: Pair) -> tuple[bytes, str, str]:
        text = "\0".join([salt, *sorted(" ".join(sentence.split()) for sentence in pair[:2])])
        return hashlib.blake2b(text.encode(), digest_size=8).digest(), pair.premise, pair.label

    return sorted(pairs, key=rank)


def _label_names(parts: dict[str, PairFile], heading: str) -> tuple[str, ...]:
    train = parts["train"]
    # A small file's rare label may by chance fall outside the training split.
    same_file = [part for part in parts.values() if part.reading is train.reading]
    names = in_order({pair.label for part in same_file for pair in part.pairs})
    for part in parts.values():
        for pair in part.pairs:
            if pair.label not in names:
                raise stray_label(pair, names, part.reading, heading)
    return names
