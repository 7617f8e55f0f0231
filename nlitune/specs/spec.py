"""The base of every table in the configuration."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from nlitune.errors import suggest

Value = bool | int | float | str | None
"""One hyperparameter's value."""

Parameters = dict[str, Value]
"""One point of a space."""

Count = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32)]

Table = dict[str, Any]
"""A TOML table as it was read."""


class Spec(BaseModel):
    """A frozen table that answers an unknown key with a suggestion."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(f'unknown key "{key}". {suggest(key, known - {"name"})}')
        return table

    @classmethod
    def overlay(cls, below: Table, table: Table, folder: Path) -> Table:
        """Lay a table from a file in `folder` over an earlier one of the same name."""
        return below | table


def digest(content: object, digits: int = 6) -> str:
    """The start of the SHA-256 of a text, or of anything else as JSON."""
    text = content if isinstance(content, str) else json.dumps(content, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:digits]


def complaint(error: ValidationError) -> tuple[str, str]:
    """The key that Pydantic objects to, if it names one, and why, as one sentence."""
    # Of a union's branches, the one that reached our own checks has the most to say.
    first = max(error.errors(), key=lambda found: found["type"] == "value_error")
    key = str(first["loc"][0]) if first["loc"] else ""
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] == "value_error":
        return key, problem
    shown = "" if first["type"] == "missing" else f" = {first['input']!r}"
    return key, f"{key}{shown}: {problem[0].lower()}{problem[1:]}."
