"""Records that each name their own fields, as JSON objects and XML elements do."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from nlitune.data.corpora.reading import ROLES, Reading, Row

_LOOK_AHEAD = 100


def keyed_rows(
    records: Iterable[tuple[int, Mapping[str, object]]], reading: Reading
) -> Iterator[Row]:
    """A row for each record. One with no label is unlabelled; one with no sentence is an error."""
    records = iter(records)
    if not (top := list(islice(records, _LOOK_AHEAD))):
        return
    place, fullest = max(top, key=lambda record: len(reading.match(list(record[1]))))
    reading.adopt(list(fullest), place)
    keys: dict[tuple[str, ...], list[str]] = {}
    for place, record in chain(top, records):
        if (names := tuple(record)) not in keys:
            keys[names] = _keys(names, place, reading)
        yield Row(place, *map(record.get, keys[names]))


def _keys(names: tuple[str, ...], place: int, reading: Reading) -> list[str]:
    """The key of each role. For one that is absent, a key that the record lacks."""
    found = {role: names[at] for role, at in reading.match(names).items() if at < len(names)}
    for role in ("premise", "hypothesis"):
        if role not in found:
            raise reading.error(place, f'the {role}, "{reading.found_columns[role]}", is missing.')
    return [found.get(role, "\0") for role in ROLES]
