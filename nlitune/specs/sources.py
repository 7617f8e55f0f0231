"""Where a file of pairs or vectors is."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from nlitune.specs.spec import Count, Spec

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
