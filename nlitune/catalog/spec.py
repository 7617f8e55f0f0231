"""The base of every table in the configuration."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from nlitune.errors import suggest

Value = bool | int | float | str
"""One hyperparameter's value."""

Parameters = dict[str, Value]
"""One point of a space."""

Table = dict[str, Any]
"""A TOML table as it was read."""


class Spec(BaseModel):
    """A frozen table that answers an unknown key with a suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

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
