"""Embeddings: what turns a study's text into vectors."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, StrictBool, field_validator, model_validator

from nlitune.errors import suggest
from nlitune.specs.sources import Source, anchored
from nlitune.specs.spec import Count, Seed, Spec, Table

T = TypeVar("T")


class Training(Spec):
    """How gensim trains vectors on a dataset's training split."""

    algorithm: Literal["word2vec", "fasttext"] = "word2vec"
    dimension: Annotated[int, Field(strict=True, ge=1, le=4096)] = 100
    window: Count = 5
    min_count: Count = 1
    epochs: Count = 20
    seed: Seed = 0


class EmbeddingSpec(Spec):
    """An `[embeddings.NAME]` table: word vectors, a pretrained encoder, or the raw text.

    Word vectors are a file for each language, and training for the others.
    """

    name: str
    files: dict[str, Source]
    normalize: StrictBool = False
    train: Training | None = None
    # By language, with "other" for the rest: a folder, or a hub id with an optional @revision.
    encoder: dict[str, Path | str] = Field(default_factory=dict)
    space: str | None = None  # in place of the model's default, for the built-in transformer
    raw: StrictBool = False

    @property
    def kind(self) -> Literal["vectors", "encoder", "raw"]:
        return "encoder" if self.encoder else "raw" if self.raw else "vectors"

    def source(self, language: str) -> Source | None:
        """The file for a language. `pt` also serves `pt-BR`."""
        return _for_language(self.files, language)

    def encoder_for(self, language: str) -> Path | str | None:
        """The folder or the hub id of the encoder for a language."""
        return _for_language(self.encoder, language) or self.encoder.get("other")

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
        options = ("normalize", "train", "encoder")
        for key, value in files.items():
            if difflib.get_close_matches(key, options, cutoff=0.7):
                raise ValueError(f'unknown key "{key}". {suggest(key, options)}')
            if key in ("file", "path", "url") or not isinstance(value, str | Path | dict | Source):
                raise ValueError(
                    f'unknown key "{key}". Name a file for each language, as in '
                    'en = "vectors.vec", or set normalize, train or encoder.'
                )
        return own | {"files": files}

    @field_validator("train", mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return ({} if given else None) if isinstance(given, bool) else given

    @field_validator("encoder", mode="before")
    @classmethod
    def _check_encoders(cls, names: Any) -> Any:
        for name in names.values() if isinstance(names, dict) else ():
            if not (isinstance(name, str | Path) and str(name).strip()):
                raise ValueError(f"encoder must be a hub id or a folder, not {name!r}.")
        return names

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if sum(map(bool, (self.files or self.train or self.normalize, self.encoder, self.raw))) > 1:
            raise ValueError("an embedding is word vectors, an encoder or raw: only one of them.")
        if self.space and not self.encoder:
            raise ValueError("space is for an encoder. Set it under [models.NAME].")
        return self

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        languages = table.keys() - cls.model_fields.keys()
        table = table | {key: anchored(table[key], folder) for key in languages}
        if "encoder" in table:
            given = table["encoder"]
            names = given if isinstance(given, dict) else {"other": given}
            encoders = {key: _encoder(names[key], folder) for key in names}
            # One encoder for every language replaces them all; a table, only those that it names.
            kept = below.get("encoder", {}) if isinstance(given, dict) else {}
            return table | {"encoder": kept | encoders}
        if table.keys() == {"space"}:
            return below | table
        # An embedding is of one kind, so word vectors take the place of a built-in encoder.
        return table if below.keys() & {"encoder", "raw"} else below | table


def _for_language(entries: Mapping[str, T], language: str) -> T | None:
    codes = {code.lower().replace("_", "-"): entry for code, entry in entries.items()}
    code = language.strip().lower().replace("_", "-")
    return entries.get(language) or codes.get(code) or codes.get(code.split("-")[0])


def _encoder(given: object, folder: Path) -> object:
    """A hub id as it is, or a folder taken from that of the file that names it."""
    if not isinstance(given, str) or not given.strip():
        return given
    name = given.strip().removeprefix("https://huggingface.co/")
    path = folder / Path(name).expanduser()
    is_id = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", name) and not path.is_dir()
    return name if is_id else path
