"""What the readers share: a row, the search for the columns, and what was understood."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nlitune.data.files import InputFile
from nlitune.errors import NlituneError, suggest
from nlitune.specs.datasets import Columns

# In order of preference, without case, spaces or punctuation.
_SENTENCE_NAMES = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sent1", "sent2"),
    ("s1", "s2"),
    ("text", "hypothesis"),
    ("context", "hypothesis"),
    ("t", "h"),
    ("question", "sentence"),
    ("premises", "hypotheses"),
    ("premissa", "hipótese"),
    ("premissa", "hipotese"),
)
_OTHER_NAMES = {
    "label": (
        *("goldlabel", "label", "entailmentlabel", "entailmentjudgment", "entailment"),
        *("labels", "gold", "class", "rótulo", "rotulo"),
    ),
    "votes": ("annotatorlabels",),
}
_SPLIT_NAMES = ("split", "set", "partition", "subset")


class Row(NamedTuple):
    """One record as its file holds it. A value that is absent is None."""

    place: int
    premise: object = None
    hypothesis: object = None
    label: object = None
    split: object = None
    group: object = None
    votes: object = None  # each labeller's own label, where the file lists them


ROLES = Row._fields[1:]


@dataclass
class Reading:
    """One pass over a file: what is asked of it, and what is found out on the way."""

    file: InputFile
    columns: Columns = field(default_factory=Columns)
    split_column: str | int | None = None
    encoding: str | None = None
    needs_labels: bool = True
    group_column: str | int | None = None
    format: str = ""
    unit: str = "line"  # what a row's place counts
    found_columns: dict[str, str] = field(default_factory=dict)
    split_candidates: list[str] = field(default_factory=list)  # columns that may name the split
    warnings: list[str] = field(default_factory=list)

    def where(self, place: int) -> str:
        return f"{self.file}, {self.unit} {place}"

    def error(self, place: int, problem: str) -> NlituneError:
        return NlituneError(f"{self.where(place)}: {problem}")

    @property
    def given(self) -> dict[str, str | int]:
        """The columns that the user named or numbered, by role."""
        named = self.columns.model_dump() | {"split": self.split_column, "group": self.group_column}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def is_numbered(self) -> bool:
        """Whether the sentences are given by number, so that no header is looked for."""
        return isinstance(self.columns.premise, int) and isinstance(self.columns.hypothesis, int)

    def match(self, names: Sequence[str]) -> dict[str, int]:
        """The position of each role that is among `names`."""
        keys = [_key(name) for name in names]
        found: dict[str, int] = {}
        for role, name in self.given.items():
            if isinstance(name, int):
                found[role] = name - 1
            elif name in names:
                found[role] = names.index(name)
            elif _key(name) in keys:
                found[role] = keys.index(_key(name))
        taken = [at for role, at in found.items() if role != "group"]
        free = [key if at not in taken else None for at, key in enumerate(keys)]
        # Names go in pairs: "text" is a premise beside "hypothesis", but not beside "text2".
        sentences = max(_SENTENCE_NAMES, key=lambda pair: sum(name in free for name in pair))
        usual = {"premise": sentences[:1], "hypothesis": sentences[1:]} | _OTHER_NAMES
        for role, candidates in usual.items():
            present = [free.index(name) for name in candidates if name in free]
            if present and role not in self.given:
                found[role] = present[0]
        return found

    def adopt(self, names: Sequence[str], place: int) -> dict[str, int]:
        """`match`, for the names that head the data: all that is needed must be there, once."""
        found = self.match(names)
        needed = ["premise", "hypothesis"]
        if self.needs_labels:
            needed += ["label", *(["split"] if "split" in self.given else [])]
        for role in needed + ["group"] * ("group" in self.given):
            if role not in found:
                raise self.error(place, self._explain_absence(role, names))
            if found[role] >= len(names):
                raise self.error(place, f"there is no column {found[role] + 1} for the {role}.")
            if names[found[role]] and names.count(name := names[found[role]]) > 1:
                raise self.error(place, f'two columns are named "{name}". Rename one.')
        if len({found[role] for role in needed}) < len(needed):
            raise self.error(place, f"{', '.join(needed)} must be different columns.")
        found = {role: at for role, at in found.items() if at < len(names)}
        self.found_columns = {role: names[found[role]] for role in ROLES[:4] if role in found}
        self.split_candidates = [name for name in names if _key(name) in _SPLIT_NAMES]
        return found

    def _explain_absence(self, role: str, names: Sequence[str]) -> str:
        shown = [name[:30] for name in names if name]
        if name := self.given.get(role):
            return f'there is no column "{name}" for the {role}. {suggest(str(name), shown)}'
        listed = ", ".join(f'"{name}"' for name in shown[:12])
        return (
            f"no column is recognised as the {role} among {listed}. Name the columns in "
            'nlitune.toml, as in columns = { premise = "a", hypothesis = "b", label = "y" }, or '
            "number them from 1 if there is no header."
        )


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower() or name
