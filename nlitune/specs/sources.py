"""Where a file of pairs or vectors is."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from nlitune.specs.spec import Count, Spec

HUB = "hf://"
HUB_ID = (
    r"(?:datasets/)?(?P<path>\w[\w.-]*/\w[\w.-]*)(?::(?P<name>[\w.-]+))?(?:@(?P<revision>\S+))?"
)
_SCHEMES = ("http://", "https://", HUB)


class Source(Spec):
    """A file on this machine or on the web. A bare string is its path or its address."""

    path: Path | None = None
    url: str | None = None
    member: str | None = None  # a file inside an archive, a sheet of a workbook, or a saved split
    size: Count | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    md5: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$")] | None = None
    beside: tuple[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], ...] = ()  # also downloaded

    @property
    def on_hub(self) -> bool:
        return bool(self.url and self.url.startswith(HUB))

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
        if self.on_hub and not re.fullmatch(HUB + HUB_ID, self.url or ""):
            raise ValueError(f'"{self.url}" is not of the form {HUB}OWNER/NAME:CONFIG@REVISION.')
        if (self.path or self.on_hub) and (self.size or self.sha256 or self.md5 or self.beside):
            raise ValueError("size, sha256, md5 and beside describe a download, so need a url.")
        return self


def _as_table(given: Any) -> Any:
    if isinstance(given, str) and given.startswith(_SCHEMES):
        return {"url": given}
    return {"path": given} if isinstance(given, str | Path) else given


def anchored(given: Any, folder: Path) -> Any:
    """A source whose path is taken from the folder of the file that names it."""
    table = _as_table(given)
    if isinstance(table, dict) and isinstance(table.get("path"), str | Path):
        return table | {"path": folder / Path(table["path"]).expanduser()}
    return table
