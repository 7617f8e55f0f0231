"""Embeddings: what turns a study's text into vectors."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, field_validator, model_validator

from nlitune.errors import suggest
from nlitune.specs.sources import Source, anchored
from nlitune.specs.spec import Count, Seed, Spec, Table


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
        return below | table | {key: anchored(table[key], folder) for key in languages}
