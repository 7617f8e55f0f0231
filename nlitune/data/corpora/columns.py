"""Which of a table's columns hold the premise, the hypothesis and the label."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlitune.data.corpora import conventions
from nlitune.data.corpora.annotations import CONTROLS, TASK
from nlitune.data.corpora.cells import label_name, text_of
from nlitune.data.corpora.votes import Ruling, label_reader
from nlitune.data.tables.headers import Header, Reading, Row, is_blank
from nlitune.errors import suggest
from nlitune.specs.datasets import Columns

ROLES = ("premise", "hypothesis", "label", "split", "group", "votes", "answer", "task")
"""The cells that are taken from each row, before those of the rivals.

`votes` lists each labeller's own label. `answer` and `task` are an annotation tool's.
"""

SENTENCES = ROLES[:2]


@dataclass
class PairReading(Reading):
    """The search for a corpus's columns, by the names given and then by the usual ones."""

    columns: Columns = field(default_factory=Columns)
    split_column: str | int | None = None
    group_column: str | int | None = None
    needs_labels: bool = True
    as_written: bool = False  # see `DatasetSpec`
    found_columns: dict[str, str] = field(default_factory=dict)
    rivals: list[tuple[str, str]] = field(default_factory=list)  # (role, another column for it)
    split_candidates: list[str] = field(default_factory=list)  # columns that may name the split
    classes: dict[str, str] = field(default_factory=dict)  # the label that each number was read as
    reasons: dict[int, str] = field(default_factory=dict)  # why the pair at a place has no label
    skipped: int = 0  # pairs with no label or a blank sentence
    label_position: int | None = None
    _readers: dict[str, Callable[[Any], Ruling]] = field(default_factory=dict)

    has_prose = True

    @property
    def given(self) -> dict[str, str | int]:
        """The columns that the user named or numbered, by role."""
        named = self.columns.model_dump() | {"split": self.split_column, "group": self.group_column}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def is_numbered(self) -> bool:
        """Whether the sentences are given by number, so that the table may have no header."""
        return isinstance(self.columns.premise, int) and isinstance(self.columns.hypothesis, int)

    def candidates(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The positions among `names` that could hold each role, the likeliest first."""
        given = self.given
        found = {role: _named(names, name) for role, name in given.items()}
        taken = {at for role in found.keys() - {"group"} for at in found[role]}
        free = {at: name for at, name in enumerate(names) if at not in taken}
        wanted = [role for role in SENTENCES if role not in given]
        found |= _sentences(free, wanted)
        sentences = {at for role in SENTENCES for at in found[role]}
        beside = [names[at] for at in found["premise"][:1] if at < len(names)]
        free = {at: name for at, name in free.items() if at not in sentences}
        found.setdefault("label", _labels(free, beside[0] if beside else ""))
        found["votes"] = _among(free, conventions.VOTES[:1])
        if not self.as_written:
            everything = dict(enumerate(names))
            is_studio = _among(free, [conventions.STUDIO_MARK])
            found["answer"] = _among(everything, ["answer"])
            found["task"] = _among(everything, ["id" if is_studio else "_input_hash"])
        return {role: list(dict.fromkeys(found[role])) for role in found if found[role]}

    def match(self, names: Sequence[str]) -> dict[str, int]:
        """The position of each role that is among `names`."""
        return {role: positions[0] for role, positions in self.candidates(names).items()}

    def rivals_among(self, names: Sequence[str]) -> list[tuple[str, str]]:
        found = {} if self.as_written else self.candidates(names)
        return [(role, names[at]) for role in ROLES[:3] for at in found.get(role, ())[1:]]

    def score(self, names: Sequence[str]) -> int:
        # A label alone proves nothing: "entailment" is both a column's name and a value.
        roles = self.match(names).keys() & ROLES[:5]
        return len(roles) if roles & {*SENTENCES} else 0

    def find_header(self, top: Sequence[Row]) -> Header:
        if not self.is_numbered:
            return super().find_header(top)
        place, names, _ = super().find_header([row for row in top if not is_blank(row[1])][:1])
        if PairReading(self.file).score(names) >= 2:
            return Header(place, names, 1)
        return Header(place - 1, [str(at + 1) for at in range(len(names))], 0)

    def adopt(self, names: Sequence[str], place: int) -> list[int | None]:
        found = self.match(names)
        needed = [*SENTENCES, "label", *self.given.keys() & {"split"}]
        needed = needed if self.needs_labels else needed[:2]
        for role in [*needed, *self.given.keys() & {"group"}]:
            if role not in found:
                raise self.error(place, self._explain_absence(role, names))
            if found[role] >= len(names):
                raise self.error(place, f"there is no column {found[role] + 1} for the {role}.")
            if (name := names[found[role]]) and names.count(name) > 1:
                raise self.error(place, f'two columns are named "{name}". Rename one.')
        if len({found[role] for role in needed}) < len(needed):
            raise self.error(place, f"{', '.join(needed)} must be different columns.")
        found = {role: at for role, at in found.items() if at < len(names)}
        self.least = max(found[role] for role in needed) + 1
        self.label_position = found.get("label")
        self.found_columns = {role: names[found[role]] for role in ROLES[:4] if role in found}
        self.split_candidates = [name for name in names if _key(name) in conventions.SPLIT_COLUMNS]
        self.rivals = self.rivals_among(names)
        return [*map(found.get, ROLES), *(names.index(name) for _, name in self.rivals)]

    def accepts_label(self, column: str) -> bool:
        """Whether a record that lacks the label's column may have its label in this one."""
        is_usual = bool(_among({0: column}, (*conventions.LABELS, *conventions.LOOSE_LABELS)))
        is_control = column.startswith(f"{CONTROLS}.")  # which may have been renamed
        return is_usual or is_control or column == self.found_columns.get("label", column)

    def classes_of(self, column: str) -> dict[str, str]:
        """The names that the file itself gives to a column's numbers."""
        names = () if self.as_written else self.class_names.get(column, ())
        return {str(number): label_name(name) for number, name in enumerate(names)}

    def label_reader(self, column: str) -> Callable[[Any], Ruling]:
        if self.as_written:
            name = functools.cache(label_name)
            return lambda cell: (name(text_of(cell)), "")
        if column not in self._readers:
            holds_votes = bool(_among({0: column.rpartition(".")[2]}, conventions.VOTES))
            self._readers[column] = label_reader(self.classes_of(column), holds_votes=holds_votes)
        return self._readers[column]

    def is_plausible(self, cells: Sequence[str]) -> bool:
        at = self.label_position
        return at is not None and all(re.fullmatch(r"[\w-]+ *", cell) for cell in cells[at:][:1])

    def _explain_absence(self, role: str, names: Sequence[str]) -> str:
        shown = [name[:30] for name in names if name not in ("", TASK)]
        if name := self.given.get(role):
            return f'there is no column "{name}" for the {role}. {suggest(str(name), shown)}'
        listed = ", ".join(f'"{name}"' for name in shown[:12])
        return (
            f"no column is recognised as the {role} among {listed}. Call the columns premise, "
            'hypothesis and label, or set the dataset\'s columns = { premise = "a", '
            'hypothesis = "b", label = "y" }, with numbers from 1 if there is no header.'
        )


def _named(names: Sequence[str], name: str | int) -> list[int]:
    """The column that the user means. A nested one may go by the last part of its name."""
    if isinstance(name, int):
        return [name - 1]
    if name in names:
        return [names.index(name)]
    nested = {at: each.rpartition(".")[2] for at, each in enumerate(names)}
    return _among(dict(enumerate(names)), [name])[:1] or _among(nested, [name])


def _sentences(free: dict[int, str], roles: Sequence[str]) -> dict[str, list[int]]:
    """Those of every layout that is there, of the plainest kind and least deeply nested."""
    usual = {_key(name) for layout in conventions.LAYOUTS for name in layout[:2]}
    free = {at: n for at, n in free.items() if {_key(n), _key(n.rpartition(".")[2])} & usual}
    matches = []
    for parent in dict.fromkeys(["", *(name.rpartition(".")[0] for name in free.values())]):
        fields = _fields_of(parent, free)
        for layout in conventions.LAYOUTS:
            found = {role: _among(fields, [getattr(layout, role)]) for role in roles}
            absent = sum(not positions for positions in found.values())
            matches.append(((absent, bool(parent), layout.is_loose, parent.count(".")), found))
    nearest = min(rank for rank, _ in matches)
    best = [found for rank, found in matches if rank == nearest]
    best = best[:1] if nearest[0] else best  # halves of two layouts do not make one
    return {role: [at for found in best for at in found[role]] for role in roles}


def _labels(free: dict[int, str], premise: str) -> list[int]:
    """Those at the top, or else those that lie beside the premise."""
    if TASK in free.values():
        return list(_fields_of(CONTROLS, free))
    parent, _, name = premise.rpartition(".")
    own = [each.label for each in conventions.LAYOUTS if _key(each.premise) == _key(name)]
    usual = (*conventions.LABELS, *filter(None, own))
    if _among(free, [conventions.STUDIO_MARK]):
        return _studio_labels(free, (*usual, *conventions.STUDIO_CONTROLS))
    kinds = (usual, conventions.LOOSE_LABELS, conventions.VOTES)
    found = (_among(fields, kind) for fields in (free, _fields_of(parent, free)) for kind in kinds)
    return next(filter(None, found), [])


def _studio_labels(free: dict[int, str], usual: Sequence[str]) -> list[int]:
    """JSON-MIN puts the controls between `id` and `annotator`. CSV mixes them with the data."""
    ours = _among(free, conventions.STUDIO_COLUMNS)
    rest = {at: name for at, name in free.items() if name and "." not in name and at not in ours}
    ends = _among(free, ["id", "annotator"])
    controls = {at: name for at, name in rest.items() if ends and ends[0] < at < ends[-1]}
    return _among(controls or rest, usual) or list(controls or rest)


def _fields_of(parent: str, columns: dict[int, str]) -> dict[int, str]:
    if not parent:
        return columns
    start = f"{parent}."
    return {at: name.removeprefix(start) for at, name in columns.items() if name.startswith(start)}


def _among(columns: dict[int, str], wanted: Iterable[str]) -> list[int]:
    """The positions of the columns with some names, in the order of the names."""
    return [at for key in map(_key, wanted) for at, name in columns.items() if _key(name) == key]


@functools.lru_cache(4096)
def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower() or name
