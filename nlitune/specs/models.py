"""Models as the configuration names them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.sparse import SparseSpec
from nlitune.specs.spec import Count, Table


class ModelSpec(SparseSpec):
    """A `[models.NAME]` table: a class, and the space and protocol that it runs by default."""

    SPARSE = ("reads", "keep_weights")

    name: str
    import_path: Annotated[str, Field(alias="class")]
    options: dict[str, Any] = Field(default_factory=dict)  # fixed arguments of the class
    space: str = "thesis"
    protocol: str = "thesis"
    # Its family: word vectors, an encoder's tokens (the built-in transformer), or plain strings.
    reads: Literal["vectors", "tokens", "text"] = "vectors"
    keep_weights: Count | None = None  # of this many of a study's best trials; None keeps all
    # A module beside the file that names it is importable. That is a fact about one machine,
    # so it is no part of a study's stored settings.
    folder: Annotated[Path | None, Field(exclude=True)] = None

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
