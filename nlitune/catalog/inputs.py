"""Datasets and embeddings: where their files are and how to read them."""

import codecs
import difflib
import math
from pathlib import Path
from typing import Annotated, Any, Literal
from unicodedata import normalize

from pydantic import Field, StrictBool, field_validator, model_validator

from nlitune.catalog.spec import Count, Spec, Table
from nlitune.errors import suggest

SPLITS = ("train", "dev", "test")

Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
TextRule = Literal["letters", "numbers", "tokenized", "characters"]

_SCHEMES = ("http://", "https://")


class Source(Spec):
    """A file on this machine or on the web. A bare string is its path or its address."""

    path: Path | None = None
    url: str | None = None
    member: str | None = None  # a file inside an archive, or a sheet of a workbook
    size: Count | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    md5: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$")] | None = None
    beside: tuple[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], ...] = ()  # also downloaded

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, given: Any) -> Any:
        return _as_table(given)

    @model_validator(mode="after")
    def _check(self) -> "Source":
        if (self.path is None) == (self.url is None):
            raise ValueError("a file needs either a path or a url.")
        if self.url is not None and not self.url.startswith(_SCHEMES):
            raise ValueError(f'the url "{self.url}" must start with http:// or https://.')
        if self.path and (self.size or self.sha256 or self.md5 or self.beside):
            raise ValueError("size, sha256, md5 and beside describe a download, so need a url.")
        return self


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

    text: TextRule = "letters"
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
    file: Source | None = None
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    encoding: str | None = None
    columns: Columns = Columns()
    labels: dict[str, str] = Field(default_factory=dict)
    split_column: str | Count | None = None
    split_fractions: tuple[float, float, float] = (0.8, 0.1, 0.1)
    split_seed: Seed = 0
    sample: Sample = Sample()

    @property
    def sources(self) -> dict[str, Source]:
        """The files, by the key that names each."""
        return {key: source for key in ("file", *SPLITS) if (source := getattr(self, key))}

    @property
    def text_settings(self) -> TextSettings:
        return TextSettings(**{key: getattr(self, key) for key in TextSettings.model_fields})

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(name or "utf-8").name)
        except LookupError:
            raise ValueError(f'encoding "{name}" is unknown. Try "cp1252" or "utf-16".') from None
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
        replaced: set[str] = set()
        if "file" in table:
            replaced |= {*SPLITS}
        if table.keys() & {*SPLITS}:
            replaced |= {"file", "split_column"}
        if "split_fractions" in table:
            replaced |= {"split_column"}
        kept = {key: value for key, value in below.items() if key not in replaced}
        files = {key: _anchored(table[key], folder) for key in table.keys() & {"file", *SPLITS}}
        return kept | table | files


class Training(Spec):
    """How gensim trains vectors on a dataset's training split."""

    algorithm: Literal["word2vec", "fasttext"] = "word2vec"
    dimension: Annotated[int, Field(strict=True, ge=1, le=4096)] = 100
    window: Count = 5
    min_count: Count = 1
    epochs: Count = 20
    seed: Seed = 0


class EmbeddingSpec(Spec):
    """An `[embeddings.NAME]` table: a file for each language, and training for the others."""

    name: str
    files: dict[str, Source]
    normalize: StrictBool = False
    train: Training | None = None

    def source(self, language: str) -> Source | None:
        """The file for a language. `pt` also serves `pt-BR`."""
        return self.files.get(language) or self.files.get(language.replace("_", "-").split("-")[0])

    def is_trained(self, language: str) -> bool:
        """Whether this language's vectors are learnt from the corpus, for want of a file."""
        return self.train is not None and self.source(language) is None

    @model_validator(mode="before")
    @classmethod
    def _gather_languages(cls, table: Any) -> Any:
        if not isinstance(table, dict) or "files" in table:
            return table
        own = {key: table[key] for key in table if key in cls.model_fields}
        files = {key: table[key] for key in table if key not in own}
        options = ("normalize", "train")
        for key, value in files.items():
            if difflib.get_close_matches(key, options, cutoff=0.7):
                raise ValueError(f'unknown key "{key}". {suggest(key, options)}')
            if key in ("file", "path", "url") or not isinstance(value, str | Path | dict | Source):
                raise ValueError(
                    f'unknown key "{key}". Name a file for each language, as in '
                    'en = "vectors.vec", or set normalize or train.'
                )
        return own | {"files": files}

    @field_validator("train", mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return ({} if given else None) if isinstance(given, bool) else given

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        languages = table.keys() - cls.model_fields.keys()
        return below | table | {key: _anchored(table[key], folder) for key in languages}


def _as_table(given: Any) -> Any:
    if isinstance(given, str) and given.startswith(_SCHEMES):
        return {"url": given}
    return {"path": given} if isinstance(given, str | Path) else given


def _anchored(given: Any, folder: Path) -> Any:
    """A source whose path is taken from the folder of the file that names it."""
    table = _as_table(given)
    if isinstance(table, dict) and isinstance(table.get("path"), str):
        return table | {"path": folder / Path(table["path"]).expanduser()}
    return table
