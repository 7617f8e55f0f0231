"""Models as the configuration names them."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.spec import Count, Spec, Table
from nlitune.specs.trial import Family


class ModelSpec(Spec):
    """A `[models.NAME]` table: a class, and the space and protocol that it runs by default."""

    name: str
    import_path: Annotated[str, Field(alias="class")]
    options: dict[str, Any] = Field(default_factory=dict)  # fixed arguments of the class
    space: str = "thesis"
    protocol: str = "thesis"
    reads: Family = "vectors"
    keep_weights: Count | None = None  # of this many of a study's best trials; None keeps all
    folder: Path | None = None  # of the file that names the class; a module there is importable

    def mismatch(self, embedding: EmbeddingSpec) -> str | None:
        """Why this model cannot work on that embedding, or None if it can."""
        needs, kinds = {
            "vectors": ("word vectors, such as glove", {"vectors"}),
            "tokens": ("a pretrained encoder, such as minilm", {"encoder"}),
            "text": ("a pretrained encoder, or the embedding raw", {"encoder", "raw"}),
        }[self.reads]
        if embedding.kind in kinds:
            return None
        found = {"vectors": "word vectors", "encoder": "a pretrained encoder", "raw": "raw text"}
        return (
            f'The model "{self.name}" needs {needs}, and "{embedding.name}" is '
            f"{found[embedding.kind]}."
        )

    @field_validator("import_path")
    @classmethod
    def _check_import_path(cls, path: str) -> str:
        if not re.fullmatch(r"\w[\w.]*:\w+", path):
            raise ValueError(f'class is "{path}", which is not of the form "package.module:Class".')
        return path

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        return below | table | ({"folder": folder} if "class" in table else {})
