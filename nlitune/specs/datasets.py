"""Datasets: where their files are and how to read them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from pydantic import Field, StrictBool, field_validator, model_validator

from nlitune.errors import suggest
from nlitune.specs.sources import Source, anchored
from nlitune.specs.spec import Count, Seed, Spec, Table

SPLITS = ("train", "dev", "test")

TextRule = Literal["standard", "letters", "numbers", "tokenized", "characters"]


class Columns(Spec):
    """Columns by name, or by number from 1 in a table with no header. The rest are recognised."""

    premise: str | Count | None = None
    hypothesis: str | Count | None = None
    label: str | Count | None = None


class Sample(Spec):
    """How many pairs to draw from each split. A split that is left out is kept whole."""

    train: Count | None = None
    dev: Count | None = None
    test: Count | None = None


class TextSettings(Spec):
    """All that turns a sentence into the words to look up. `model_dump()` gives plain JSON."""

    text: TextRule = "standard"
    lowercase: StrictBool = True
    substitutions: dict[str, str] = Field(default_factory=dict)

    @field_validator("substitutions")
    @classmethod
    def _single_words(cls, table: dict[str, str]) -> dict[str, str]:
        for word, replacement in table.items():
            if len(word.split()) != 1 or len(replacement.split()) != 1:
                raise ValueError(
                    f'substitutions go from one word to one, unlike "{word}" = "{replacement}".'
                )
        return {normalize("NFC", word): normalize("NFC", to) for word, to in table.items()}


class DatasetSpec(TextSettings):
    """A `[datasets.NAME]` table."""

    name: str
    language: str
    like: str | None = None  # the dataset whose keys it has, unless it gives its own
    file: Source | None = None
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    encoding: str | None = None
    columns: Columns = Columns()
    labels: dict[str, str] = Field(default_factory=dict)
    as_written: StrictBool = False  # no class names, usual spellings, votes or tool's answers
    split_column: str | Count | None = None
    split_by: Literal["premise", "pair"] = "premise"  # what stays on one side of a split
    group_column: str | Count | None = None  # pairs with one value there stay together too
    split_fractions: tuple[float, float, float] = (0.8, 0.1, 0.1)
    split_seed: Seed = 0
    sample: Sample = Sample()
    remove_leaks: StrictBool = True  # leave out the training pairs that occur in dev or test
    premises: StrictBool = True  # False blanks every premise, for a hypothesis-only baseline

    @property
    def sources(self) -> dict[str, Source]:
        """The files, by the key that names each."""
        return {key: source for key in ("file", *SPLITS) if (source := getattr(self, key))}

    @property
    def settings(self) -> Table:
        """How its pairs are read, divided and split into words: all but where they are."""
        return self.model_dump(mode="json", exclude={"name", "like", "file", *SPLITS})

    def under(self, settings: Table) -> "DatasetSpec":
        """The same files, under some other settings."""
        table = self.model_dump() | settings
        return self.model_validate(table if self.file else table | {"split_column": None})

    def anchored(self, folder: Path) -> "DatasetSpec":
        """The same dataset, with its relative paths taken from `folder`."""
        local = {key: source for key, source in self.sources.items() if source.path}
        moved = {key: anchored(source.model_dump(), folder) for key, source in local.items()}
        return self.model_validate(self.model_dump() | moved)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name and not is_encoding(name):
            raise ValueError(f'encoding "{name}" is unknown. Try "cp1252" or "utf-16".')
        return name

    @model_validator(mode="after")
    def _check(self) -> "DatasetSpec":
        if self.file and len(self.sources) > 1:
            raise ValueError("file holds all the splits, so it cannot go with train, dev or test.")
        if not self.file and not self.train:
            raise ValueError('a dataset needs file = "...", or train (and dev and test).')
        if self.split_column is not None and not self.file:
            raise ValueError("split_column divides one file, so it needs file, not train.")
        if min(self.split_fractions) <= 0 or not math.isclose(sum(self.split_fractions), 1):
            raise ValueError("split_fractions must be three shares above 0 that add up to 1.")
        return self

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        replaced = set(below) if "like" in table else set()
        if "file" in table:
            replaced |= {*SPLITS}
        if table.keys() & {*SPLITS}:
            replaced |= {"file", "split_column"}
        if "split_fractions" in table:
            replaced |= {"split_column"}
        kept = {key: value for key, value in below.items() if key not in replaced}
        files = {key: anchored(table[key], folder) for key in table.keys() & {"file", *SPLITS}}
        return kept | table | files


def is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def inherited(table: Table, datasets: Mapping[str, Table]) -> Table:
    """A dataset's table, laid over that of the dataset that its key `like` names."""
    if "like" not in table:
        return table
    own = dict(table)
    like = str(own.pop("like"))
    if like not in datasets:
        raise ValueError(f'like = "{like}" names no dataset. {suggest(like, datasets)}')
    others = {name: other for name, other in datasets.items() if other is not table}
    return DatasetSpec.overlay(inherited(datasets[like], others), own, Path()) | {"like": like}
