"""Datasets and embeddings: where their files are and how to read them."""

from pathlib import Path
from typing import Any

from pydantic import model_validator

from nlitune.catalog.spec import Spec, Table

SPLITS = ("train", "dev", "test")


class Download(Spec):
    """A file on the web, or one member of an archive there."""

    url: str
    size: int | None = None
    sha256: str | None = None
    member: str | None = None


Source = Path | Download


class DatasetSpec(Spec):
    """A `[datasets.NAME]` table."""

    name: str
    language: str
    file: Source | None = None
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    split_seed: int = 0

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        paths = {
            key: folder / Path(table[key]).expanduser()
            for key in ("file", *SPLITS)
            if isinstance(table.get(key), str)
        }
        return below | table | paths


class EmbeddingSpec(Spec):
    """An `[embeddings.NAME]` table: one file for each language."""

    name: str
    files: dict[str, Source]
    normalize: bool = False

    @model_validator(mode="before")
    @classmethod
    def _gather_languages(cls, table: Any) -> Any:
        if not isinstance(table, dict) or "files" in table:
            return table
        own = {key: table[key] for key in table if key in cls.model_fields}
        return own | {"files": {key: table[key] for key in table if key not in own}}

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        paths = {
            key: folder / Path(value).expanduser()
            for key, value in table.items()
            if isinstance(value, str) and key not in cls.model_fields
        }
        return below | table | paths
