"""Which of a table's columns hold the premise, the hypothesis and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from nlitune.data.tables.headers import Header, Reading, Row, is_blank
from nlitune.errors import suggest
from nlitune.specs.datasets import Columns

ROLES = ("premise", "hypothesis", "label", "split", "group", "votes")
"""The cells that are taken from each row. `votes` lists each labeller's own label."""

SENTENCES = ROLES[:2]

# In order of preference, without case, spaces or punctuation.
_SENTENCE_NAMES = (
    *(("premise", "hypothesis"), ("sentence1", "sentence2"), ("sentencea", "sentenceb")),
    *(("text1", "text2"), ("texta", "textb"), ("sent1", "sent2"), ("s1", "s2")),
    *(("text", "hypothesis"), ("context", "hypothesis"), ("t", "h"), ("question", "sentence")),
    *(("premises", "hypotheses"), ("premissa", "hipótese"), ("premissa", "hipotese")),
)
_OTHER_NAMES = {
    "label": (
        *("goldlabel", "label", "entailmentlabel", "entailmentjudgment", "entailment"),
        *("labels", "gold", "class", "rótulo", "rotulo"),
    ),
    "votes": ("annotatorlabels",),
}
_SPLIT_NAMES = ("split", "set", "partition", "subset")


@dataclass
class PairReading(Reading):
    """The search for a corpus's columns, by the names given and then by the usual ones."""

    columns: Columns = field(default_factory=Columns)
    split_column: str | int | None = None
    group_column: str | int | None = None
    needs_labels: bool = True
    found_columns: dict[str, str] = field(default_factory=dict)
    split_candidates: list[str] = field(default_factory=list)  # columns that may name the split
    skipped: int = 0  # pairs with no label or a blank sentence
    label_position: int | None = None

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

    def match(self, names: Sequence[str]) -> dict[str, int]:
        """The position of each role that is among `names`."""
        keys, given = [_key(name) for name in names], self.given
        found: dict[str, int] = {}
        for role, name in given.items():
            if isinstance(name, int):
                found[role] = name - 1
            elif _key(name) in keys:
                found[role] = names.index(name) if name in names else keys.index(_key(name))
        taken = [at for role, at in found.items() if role != "group"]
        free = [key if at not in taken else None for at, key in enumerate(keys)]
        # Names go in pairs: "text" is a premise beside "hypothesis", but not beside "text2".
        sentences = max(_SENTENCE_NAMES, key=lambda pair: sum(name in free for name in pair))
        usual = {"premise": sentences[:1], "hypothesis": sentences[1:]} | _OTHER_NAMES
        for role, candidates in usual.items():
            if role not in given and (present := [name for name in candidates if name in free]):
                found[role] = free.index(present[0])
        return found

    def score(self, names: Sequence[str]) -> int:
        # A label alone proves nothing: "entailment" is both a column's name and a value.
        roles = self.match(names).keys() - {"votes"}
        return len(roles) if roles & {*SENTENCES} else 0

    def find_header(self, top: Sequence[Row]) -> Header:
        if not self.is_numbered:
            return super().find_header(top)
        place, names, _ = super().find_header([row for row in top if not is_blank(row[1])][:1])
        if len(PairReading(self.file).match(names)) >= 2:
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
        self.split_candidates = [name for name in names if _key(name) in _SPLIT_NAMES]
        return [found.get(role) for role in ROLES]

    def is_plausible(self, cells: Sequence[str]) -> bool:
        at = self.label_position
        return at is not None and all(re.fullmatch(r"[\w-]+ *", cell) for cell in cells[at:][:1])

    def _explain_absence(self, role: str, names: Sequence[str]) -> str:
        shown = [name[:30] for name in names if name]
        if name := self.given.get(role):
            return f'there is no column "{name}" for the {role}. {suggest(str(name), shown)}'
        listed = ", ".join(f'"{name}"' for name in shown[:12])
        return (
            f"no column is recognised as the {role} among {listed}. Call the columns premise, "
            'hypothesis and label, or set the dataset\'s columns = { premise = "a", '
            'hypothesis = "b", label = "y" }, with numbers from 1 if there is no header.'
        )


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower() or name
