"""Records that each name their own fields, and their files: JSON and JSON Lines."""

import io
import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import Any

from nlitune.data import limits
from nlitune.data.corpora.annotations import as_record
from nlitune.data.corpora.columns import ROLES, SENTENCES, PairReading
from nlitune.data.tables.decoding import lines
from nlitune.data.tables.headers import TITLE_ROWS, Row
from nlitune.errors import NlituneError

_DECODER = json.JSONDecoder(strict=False)
_LOOK_AHEAD = 100


def record_rows(records: Iterable[tuple[int, Any]], reading: PairReading) -> Iterator[Row]:
    """A row for each record. One with no label is unlabelled; one with no sentence is an error."""
    flat = ((place, _flattened(record, place, reading)) for place, record in _plain(records))
    match = cache(reading.match)
    top = list(islice(flat, _LOOK_AHEAD))
    if reading.needs_labels and not any("label" in match(tuple(record)) for _, record in top):
        for place, record in flat:  # an export may start with any number of unlabelled tasks
            top.append((place, record))
            if "label" in (found := match(tuple(record))) or "premise" not in found:
                break
    place, fullest = max(top, key=lambda record: len(match(tuple(record[1])).keys() & ROLES[:5]))
    reading.adopt(list(fullest), place)
    keys: dict[tuple[str, ...], list[str | None]] = {}  # of each cell, for each layout of a record
    for place, record in chain(top, flat):
        if (names := tuple(record)) not in keys:
            keys[names] = _keys(names, place, reading)
        yield place, list(map(record.get, keys[names]))


def _keys(names: tuple[str, ...], place: int, reading: PairReading) -> list[str | None]:
    found = {role: names[at] for role, at in reading.match(names).items() if at < len(names)}
    if absent := next((role for role in SENTENCES if role not in found), None):
        raise reading.error(place, f'the {absent}, "{reading.found_columns[absent]}", is missing.')
    if "label" in found and not reading.accepts_label(found["label"]):
        del found["label"]
    rivals = reading.rivals_among(names)
    reading.rivals += [rival for rival in rivals if rival not in reading.rivals]
    others = [rival[1] if rival in rivals else None for rival in reading.rivals]
    return [*map(found.get, ROLES), *others]


def _plain(records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    return ((place, as_record(r) if isinstance(r, dict) else r) for place, r in records)


def _flattened(record: Any, place: int, reading: PairReading) -> dict[Any, Any]:
    """The record, and after its own fields those of nested records, as in `example.premise`."""
    if not isinstance(record, dict):
        raise reading.error(place, f"expected an object, not {json.dumps(record)[:40]}.")
    nested = {
        f"{outer}.{inner}": value
        for outer, fields in record.items()
        if isinstance(fields, dict)
        for inner, value in _flattened(fields, place, reading).items()
    }
    return record | nested | record if nested else record


def read_json(text: io.TextIOWrapper, reading: PairReading) -> Iterator[Row]:
    """The rows of JSON Lines, or of a document in any of the shapes that pandas writes."""
    first = ""
    while not first.strip() and (first := text.readline(limits.LINE_LENGTH)):
        pass
    text.seek(0)
    if _is_record(first):
        reading.format = "jsonl"
        numbered = enumerate(lines(text, reading), 1)
        records = ((at, _parse(line, at, reading)) for at, line in numbered if line.strip())
        return record_rows(records, reading)
    reading.format = "json"
    values = list(_documents(text.read(), reading))
    reading.unit = "record"
    return _document_rows(values[0] if len(values) == 1 else values, reading)


def _is_record(line: str) -> bool:
    """Whether a line is a whole record, and not the start of a table or all of one."""
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and not _tables_in(value) and not _is_columns(value)


def _parse(line: str, place: int, reading: PairReading) -> Any:
    try:
        return _DECODER.decode(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise _invalid(error, place, reading, at_end=not line.endswith(("\n", "\r"))) from None


def _documents(text: str, reading: PairReading) -> Iterator[Any]:
    """Each top-level value. There are several when records were pretty-printed one by one."""
    at = 0
    while True:
        while at < len(text) and text[at] in " \t\r\n,":
            at += 1
        if at == len(text):
            return
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            at_end = getattr(error, "pos", 0) >= len(text.rstrip()) or "Unterminated" in str(error)
            raise _invalid(error, getattr(error, "lineno", 1), reading, at_end=at_end) from None
        yield value


def _invalid(error: Exception, line: int, reading: PairReading, *, at_end: bool) -> NlituneError:
    cause = getattr(error, "msg", "it is nested too deeply, or has too long a number")
    hint = " The file looks truncated." if at_end else ""
    return reading.error(line, f"not valid JSON ({cause.removesuffix(' at')}).{hint}")


def _tables_in(value: dict[str, Any]) -> list[str]:
    """The keys that hold a list of records, in an object that is not itself a record."""
    if as_record(value) is not value:
        return []
    if sum(isinstance(item, str) and " " in item for item in value.values()) >= 2:
        return []
    return [
        key
        for key, item in value.items()
        if isinstance(item, list) and item and isinstance(item[0], dict | list)
    ]


def _is_columns(value: dict[str, Any]) -> bool:
    return bool(value) and all(isinstance(item, list | dict) for item in value.values())


def _document_rows(value: Any, reading: PairReading) -> Iterator[Row]:
    if isinstance(value, dict):
        value = _unwrapped(value, reading)
    if not isinstance(value, list) or not value:
        raise NlituneError(f"{reading.file} holds no list of pairs.")
    if not all(isinstance(item, list) for item in value):
        return record_rows(enumerate(value, 1), reading)
    rows = list(enumerate(value, 1))
    return reading.rows_below(reading.find_header(rows[:TITLE_ROWS]), rows)


def _unwrapped(value: dict[str, Any], reading: PairReading) -> list[Any]:
    tables = _tables_in(value)
    if tables == ["data"] and isinstance(value.get("columns"), list):
        return [value["columns"], *value["data"]]
    if _is_columns(value) and {*SENTENCES} <= reading.match(list(value)).keys():
        columns = {
            name: cells if isinstance(cells, dict) else dict(enumerate(cells))
            for name, cells in value.items()
        }
        index = next(iter(columns.values())).keys()
        if any(cells.keys() != index for cells in columns.values()):
            raise NlituneError(f"{reading.file}: its columns are not all of one length.")
        return [{name: cells[at] for name, cells in columns.items()} for at in index]
    if len(tables) > 1:
        # {"train": [...], "test": [...]}: the keys become a column.
        return [
            {"split": key} | record if isinstance(record, dict) else record
            for key in tables
            for record in value[key]
        ]
    if tables:
        return list(value[tables[0]])
    return list(value.values()) if _is_columns(value) else [value]
