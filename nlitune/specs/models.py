"""Models as the configuration names them."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from nlitune.specs.spec import Spec, Table


class ModelSpec(Spec):
    """A `[models.NAME]` table: a class, and the space and protocol that it runs by default."""

    name: str
    import_path: Annotated[str, Field(alias="class")]
    options: dict[str, Any] = Field(default_factory=dict)  # fixed arguments of the class
    space: str = "thesis"
    protocol: str = "thesis"
    # A module beside the file that names it is importable. That is a fact about one machine,
    # so it is no part of a study's stored settings.
    folder: Annotated[Path | None, Field(exclude=True)] = None

    @field_validator("import_path")
    @classmethod
    def _check_import_path(cls, path: str) -> str:
        if not re.fullmatch(r"\w[\w.]*:\w+", path):
            raise ValueError(f'class is "{path}", which is not of the form "package.module:Class".')
        return path

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        return below | table | ({"folder": folder} if "class" in table else {})
