"""Where a second column could hold the label or a sentence, the two must agree."""

from collections.abc import Sequence
from contextlib import suppress

from nlitune.data.corpora.cells import CellError, is_number, text_of
from nlitune.data.corpora.columns import SENTENCES, PairReading
from nlitune.data.corpora.conventions import SPELLINGS, UNLABELLED
from nlitune.errors import NlituneError


class Rivals:
    """Compares the cells that were taken with those of `reading.rivals`, row by row."""

    def __init__(self, reading: PairReading) -> None:
        self._reading = reading
        # By rival: where each combination of the label and the rival's value first occurs.
        self._seen: dict[str, dict[tuple[str, str], int]] = {}

    def compare(self, place: int, taken: Sequence[str], cells: Sequence[object]) -> None:
        for (role, column), cell in zip(self._reading.rivals, cells, strict=False):
            with suppress(CellError):  # a column that holds no text is no rival
                if role == "label":
                    other, _ = self._reading.label_reader(column)(cell)
                    if other:
                        self._seen.setdefault(column, {}).setdefault((taken[2], other), place)
                elif other := text_of(cell):
                    own = taken[SENTENCES.index(role)]
                    if other.split() != own.split():
                        raise self._refusal(place, role, column, (own, other))

    def class_names(self) -> dict[str, str]:
        """The names that another column gives to the label's numbers. Any other rival agrees."""
        names: dict[str, str] = {}
        for column, seen in self._seen.items():
            labelled = [pair for pair in seen if not UNLABELLED.issuperset(pair)]
            own, other = ({pair[side] for pair in labelled} for side in (0, 1))
            if len(own) == len(other) == len(labelled) and UNLABELLED.isdisjoint(own | other):
                if _is_code(own, other) and names in ({}, dict(labelled)):
                    names = dict(labelled)
                    continue
                if _is_code(other, own):
                    continue
            for pair in labelled:
                if len({SPELLINGS.get(label, label) for label in pair}) > 1:
                    raise self._refusal(seen[pair], "label", column, pair)
        return names

    def _refusal(self, place: int, role: str, rival: str, values: Sequence[str]) -> NlituneError:
        reading = self._reading
        first = reading.found_columns.get(role, role)
        columns = dict.fromkeys([first, *(name for each, name in reading.rivals if each == role)])
        listed = " or ".join(f'"{name}"' for name in columns)
        return reading.error(
            place,
            f'the {role} could be the column {listed}, and they differ: "{first}" has '
            f'"{values[0][:40]}" and "{rival}" has "{values[1][:40]}". Choose one, as in --columns '
            f'{role}={rival}, or columns = {{ {role} = "{rival}" }} in the dataset\'s table.',
        )


def _is_code(numbers: set[str], names: set[str]) -> bool:
    return all(map(is_number, numbers)) and not any(map(is_number, names))
