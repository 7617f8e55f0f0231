"""A dataset's labelled pairs, divided into train, dev and test."""

import functools
import hashlib
import math
from dataclasses import dataclass
from importlib.metadata import version
from operator import attrgetter

from nlitune.data.cache import digest
from nlitune.data.corpora.conventions import EDITION, SPLIT_NAMES
from nlitune.data.corpora.pairs import Pair, PairFile, read_pairs
from nlitune.data.corpora.saved import splits_in, unused_splits
from nlitune.data.dealing import deal_splits
from nlitune.data.labels import NO_LABELS, in_order, is_unlabelled, keep_labelled, stray_label
from nlitune.data.sources import corpus_files, corpus_inputs
from nlitune.data.text import Tokenizer
from nlitune.errors import NlituneError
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


def read_splits(dataset: DatasetSpec, home: Home, group_column: str | int | None = None) -> Splits:
    """Read a dataset's files, downloading them if need be, and divide and sample them.

    `group_column` fills each `Pair.group` afterwards. Only the dataset's own decides the splits.
    """
    heading = f"datasets.{dataset.name}"
    files = _read_files(dataset, home)
    parts, warnings = dict(files), []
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
    if group_column:
        _regroup(parts, files, _read_files(dataset, home, group_column))
    warnings[:0] = [warning for file in files.values() for warning in file.reading.warnings]
    skipped = sum(file.reading.skipped for file in files.values())
    names = _label_names(parts, files.get("train") or files["file"], heading)
    unseen = set(names) - {pair.label for pair in parts["train"].pairs}
    warnings += [f'{dataset.name}: no training pair has the label "{x}".' for x in sorted(unseen)]
    return Splits(parts, names, skipped, warnings)


def splits_state(dataset: DatasetSpec) -> list[object]:
    """For a cache: all but its settings that could change a dataset's splits."""
    files = [given.state() for given in corpus_inputs(dataset).values()]
    return [EDITION, version("scikit-learn"), *files]


def read_unsplit(dataset: DatasetSpec, home: Home) -> Splits:
    """A dataset's one file as a single part, however few its pairs or labels."""
    file = _read_files(dataset, home)["file"]
    names = in_order({pair.label for pair in file.pairs})
    return Splits({"all": file}, names, file.reading.skipped, file.reading.warnings)


def _read_files(
    dataset: DatasetSpec, home: Home, group_column: str | int | None = None
) -> dict[str, PairFile]:
    keys = ("columns", "split_column", "encoding", "as_written")
    options = {key: getattr(dataset, key) for key in keys}
    files, notes = {}, []
    for key, source in corpus_files(dataset, home).items():
        own = dataset.group_column if key in ("file", "train") else None
        file = read_pairs(source, group_column=group_column or own, **options)
        if key != "train" and key not in dataset.sources and is_unlabelled(file):
            notes.append(NO_LABELS.format(source, key))
        else:
            files[key] = keep_labelled(file, dataset.labels, f"datasets.{dataset.name}")
    if dataset.file and (train := files.get("train")):
        folder = train.reading.file.path
        train.reading.warnings += [*notes, *unused_splits(splits_in(folder), str(folder))]
    return files


def _regroup(
    parts: dict[str, PairFile], files: dict[str, PairFile], again: dict[str, PairFile]
) -> None:
    """Give the pairs of the parts the groups that a second reading of their files found."""
    for key, file in files.items():
        groups = {pair.place: pair.group for pair in again[key].pairs}
        for part in parts.values():
            if part.reading is file.reading:
                part.pairs[:] = [pair._replace(group=groups[pair.place]) for pair in part.pairs]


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
    pairs, reading = parts["train"].pairs, parts["train"].reading
    if len(pairs) < len(shares):
        raise NlituneError(f"{reading.file} has too few pairs to split: {len(pairs)}.")
    if dataset.split_by == "pair" and not dataset.group_column:
        cut = _cut(pairs, shares, dataset.split_seed)
        return {name: PairFile(part, reading) for name, part in cut.items()}
    if not (deal := deal_splits(pairs, shares, dataset.split_seed)):
        column = dataset.group_column
        what = f'values in the column "{column}"' if column else "different pairs"
        raise NlituneError(f"{reading.file} has too few {what} to make {len(shares)} splits.")
    if deal.note:
        reading.warnings.append(f"{reading.file}: {deal.note}")
    return {name: PairFile(part, reading) for name, part in deal.parts.items()}


def _cut(pairs: list[Pair], shares: dict[str, float], seed: int) -> dict[str, list[Pair]]:
    """A plain random split, which heeds neither premises nor classes."""
    parts, left = {}, _shuffled(pairs, f"split {seed}")
    for later, (name, share) in zip(range(len(shares))[::-1], shares.items(), strict=True):
        size = math.ceil(round(len(pairs) * share / sum(shares.values()), 6))
        size = min(max(size, 1), len(left) - later) if later else len(left)
        parts[name], left = sorted(left[:size], key=attrgetter("place")), left[size:]
    return parts


def _sampled(split: PairFile, size: int, seed: int) -> PairFile:
    drawn = sorted(_shuffled(split.pairs, f"sample {seed}"), key=lambda p: p.votes < _FULL_VOTE)
    return PairFile(sorted(drawn[:size], key=attrgetter("place")), split.reading)


def _without_leaks(parts: dict[str, PairFile], dataset: DatasetSpec) -> PairFile:
    train = parts["train"]
    leaked = _occur_in(parts["dev"].pairs + parts["test"].pairs, train.pairs, dataset)
    if not (kept := [pair for pair, leaks in zip(train.pairs, leaked, strict=True) if not leaks]):
        raise NlituneError(
            f"{train.reading.file}: every training pair is also in dev or test. To train on them "
            f"all the same, set remove_leaks = false under [datasets.{dataset.name}]."
        )
    if any(leaked):
        train.reading.warnings.append(
            f"{dataset.name}: left out {sum(leaked):,} of {len(leaked):,} training pairs for being "
            f"dev or test pairs too, the first at {train.where(leaked.index(True))}."
        )
    return PairFile(kept, train.reading)


def _occur_in(others: list[Pair], pairs: list[Pair], dataset: DatasetSpec) -> list[bool]:
    """Whether each of `pairs` has the words of one of `others`, in either order.

    A pair with no word at all is compared as it is written.
    """
    tokenizer = Tokenizer(dataset)
    words = functools.cache(lambda sentence: " ".join(tokenizer.split(sentence)))

    def key(pair: Pair) -> frozenset[str]:
        found = frozenset(map(words, pair[:2]))
        return found if any(found) else frozenset(pair[:2])

    known = set(map(key, others))
    sentences = {""}.union(*known)  # so that most hypotheses need not be split
    return [words(pair.premise) in sentences and key(pair) in known for pair in pairs]


def _shuffled(pairs: list[Pair], salt: str) -> list[Pair]:
    """The pairs in the order of a hash of their sentences.

    That depends neither on the order of the file nor on a library's random generator, and it
    puts a repeated or swapped pair beside its twin, so that the two fall in the same split.
    """

    def rank(pair: Pair) -> tuple[bytes, str, str]:
        text = "\0".join([salt, *sorted(" ".join(sentence.split()) for sentence in pair[:2])])
        return hashlib.blake2b(text.encode(), digest_size=8).digest(), pair.premise, pair.label

    return sorted(pairs, key=rank)


def _label_names(parts: dict[str, PairFile], train_file: PairFile, heading: str) -> tuple[str, ...]:
    # A rare label of the training file may be missing from the training split.
    used = {pair.label for part in parts.values() for pair in part.pairs}
    names = in_order(used & {pair.label for pair in train_file.pairs})
    for part in parts.values():
        for pair in part.pairs:
            if pair.label not in names:
                raise stray_label(pair, names, part.reading, heading)
    return names
