"""Read the built-in TOML files and the user's into one catalog."""

import itertools
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from nlitune.errors import NlituneError, suggest
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec, inherited
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.models import ModelSpec
from nlitune.specs.protocols import Protocol
from nlitune.specs.spaces import Space
from nlitune.specs.spec import Spec, Table, complaint
from nlitune.specs.suffixes import reserved_kind

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# A wheel holds studies/ inside the package; a checkout has it beside the package.
BUILT_IN = _PACKAGE / "studies" if (_PACKAGE / "studies").is_dir() else _PACKAGE.parent / "studies"


class Group(Spec):
    """A `[groups.NAME]` table: one word for every combination of some parts."""

    name: str
    datasets: tuple[str, ...]
    models: tuple[str, ...]
    embeddings: tuple[str, ...]

    @property
    def studies(self) -> list[str]:
        parts = itertools.product(self.datasets, self.models, self.embeddings)
        return ["-".join(combination) for combination in parts]


class Section(dict[str, T]):
    """The entries of one kind. Looking up an unknown name is an error with a suggestion."""

    def __init__(self, kind: str, entries: Mapping[str, T]) -> None:
        super().__init__(entries)
        self.kind = kind

    def __missing__(self, name: str) -> T:
        raise NlituneError(f'There is no {self.kind} "{name}". {suggest(name, self)}')


@dataclass(frozen=True)
class Catalog:
    """Everything that the configuration defines, by name."""

    datasets: Section[DatasetSpec]
    embeddings: Section[EmbeddingSpec]
    models: Section[ModelSpec]
    spaces: Section[Space]
    protocols: Section[Protocol]
    groups: Section[Group]
    own: Mapping[tuple[str, str], Table] = field(default_factory=dict)  # the user's tables
    frames: Mapping[str, DatasetSpec] = field(default_factory=dict)  # see `StudySpec.frames`

    def with_frames(self, frames: Mapping[str, DatasetSpec], home: Home) -> "Catalog":
        """This catalog with some datasets that were given in Python."""
        anchored = {name: dataset.anchored(home.root) for name, dataset in frames.items()}
        own = {("datasets", name): frames[name].model_dump(exclude_unset=True) for name in frames}
        datasets = Section("dataset", self.datasets | anchored)
        return replace(self, datasets=datasets, frames=frames, own={**self.own, **own})

    def own_keys(self, section: str, name: str) -> set[str]:
        """The keys of an entry that the user has set, there or in a dataset that it is like."""
        keys = set(self.own.get((section, name), ()))
        like = self.datasets[name].like if section == "datasets" else None
        return keys | self.own_keys(section, like) if like else keys


_SPECS: dict[str, type[Spec]] = {
    "datasets": DatasetSpec,
    "embeddings": EmbeddingSpec,
    "models": ModelSpec,
    "spaces": Space,
    "protocols": Protocol,
    "groups": Group,
}
_SLIPS = {
    "\xa0": "The line has a no-break space. Type its spaces again.",
    "“”‘’": "Use straight quotes.",
    "\\": "Write a Windows path with / or in 'single quotes'.",
}


def load_catalog(config: str | os.PathLike[str] | None = None) -> Catalog:
    """The built-ins, overridden key by key by `config`, $NLITUNE_CONFIG or ./nlitune.toml."""
    files = sorted(BUILT_IN.glob("*.toml"))
    if chosen := config or os.environ.get("NLITUNE_CONFIG"):
        files.append(Path(chosen).expanduser())
    elif Path("nlitune.toml").exists():
        files.append(Path("nlitune.toml"))

    tables: dict[str, dict[str, Table]] = {section: {} for section in _SPECS}
    origins: dict[tuple[str, str], tuple[Path, str]] = {}
    own: dict[tuple[str, str], Table] = {}
    for file in files:
        text = _read(file)
        for (section, name), table in _tables(file, text).items():
            below = tables[section].get(name, {})
            tables[section][name] = _SPECS[section].overlay(below, table, file.absolute().parent)
            origins[section, name] = file, text
            if file.parent != BUILT_IN:
                own[section, name] = table
    entries: dict[str, dict[str, Any]] = {section: {} for section in _SPECS}
    for (section, name), origin in origins.items():
        table = tables[section][name]
        try:
            table = inherited(table, tables[section]) if section == "datasets" else table
            entries[section][name] = _validate(section, name, table)
        except ValueError as error:
            raise NlituneError(_explain(error, *origin, f"{section}.{name}")) from None
    sections: Any = {key: Section(key.removesuffix("s"), entries[key]) for key in entries}
    return Catalog(**sections, own=own)


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise NlituneError(f"Cannot read the configuration {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise NlituneError(f"{file} is not UTF-8 text, which TOML requires.") from None


def _tables(file: Path, text: str) -> dict[tuple[str, str], Table]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        hint = next((hint for marks, hint in _SLIPS.items() if set(marks) & set(line)), "")
        raise NlituneError(f"{file} is not valid TOML: {error}. {hint}\n    {line}") from None
    tables: dict[tuple[str, str], Table] = {}
    for section, entries in document.items():
        if section not in _SPECS:
            raise NlituneError(f'{file}: unknown section "{section}". {suggest(section, _SPECS)}')
        if not isinstance(entries, dict) or not all(isinstance(t, dict) for t in entries.values()):
            raise NlituneError(f"{file}: each of the {section} needs a table, [{section}.NAME].")
        tables |= {(section, name): table for name, table in entries.items()}
    return tables


def _validate(section: str, name: str, table: Table) -> Spec:
    if not re.fullmatch(r"\w+", name):
        raise ValueError("a name may hold only letters, digits and underscores.")
    if section in ("spaces", "protocols") and (kind := reserved_kind(name)):
        raise ValueError(f'in a study\'s name, "{name}" would read as {kind}. Choose another name.')
    if section == "spaces":
        return Space.from_table(name, table)
    return _SPECS[section].model_validate(table | {"name": name})


def _explain(error: ValueError, file: Path, text: str, heading: str) -> str:
    key, problem = complaint(error) if isinstance(error, ValidationError) else ("", str(error))
    if named := re.match(r'unknown key "(\w+)"|(\w+) ', problem):
        key = named[1] or key or named[2]
    return f"{file}{_line_of(text, heading, key)}: [{heading}] {problem}"


def _line_of(text: str, heading: str, key: str) -> str:
    """', line N' for a key under a heading, else for the heading; tomllib keeps no positions."""
    start = text.find(f"[{heading}]")
    if start < 0:
        return ""
    body = text[start:].split("\n[")[0]
    found = re.search(rf"^[ \t]*{re.escape(key)}\s*=", body, re.MULTILINE)
    return f", line {text.count(chr(10), 0, start + (found.start() if found else 0)) + 1}"
