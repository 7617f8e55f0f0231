"""Parquet and Arrow, with their nested columns and the class names that Hugging Face stores."""

import itertools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nlitune.data.tables.headers import Reading, Row
from nlitune.errors import NlituneError

ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"

_BATCH = 1024


def read_parquet(content: bytes, reading: Reading) -> Iterator[Row]:
    """The rows of a Parquet file, of which only the columns needed are decoded."""
    import pyarrow.parquet

    reading.format = "parquet"
    with _naming_damage(reading):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        reading.check_size(sum(group.total_byte_size for group in groups), content)
        paths = _adopt(file.schema_arrow, reading)
        needed = list({path[0] for path in paths if path})
        batches = file.iter_batches(_BATCH, columns=needed, use_threads=False)
        yield from _rows(batches, paths, content, reading)


def read_arrow(content: bytes, reading: Reading) -> Iterator[Row]:
    """The rows of a stream, as `save_to_disk` writes, or of a Feather file."""
    import pyarrow.ipc

    reading.format = "arrow"
    with _naming_damage(reading):
        if content.startswith(ARROW_FILE):
            file = pyarrow.ipc.open_file(content)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            batches = file = pyarrow.ipc.open_stream(content)
        yield from _rows(batches, _adopt(file.schema, reading), content, reading)


def class_names(feature: Any, column: str = "") -> dict[str, list[str]]:
    """Each `ClassLabel`'s names by column, from Hugging Face's features as objects or as JSON."""
    if isinstance(feature, list) and len(feature) == 1:
        return class_names(feature[0], column)
    fields = feature if isinstance(feature, dict) else getattr(feature, "__dict__", {})
    names = fields.get("names")
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return {column: names}
    if isinstance(getattr(feature, "_type", fields.get("_type")), str):  # and so no struct
        return class_names(fields.get("feature"), column)
    found: dict[str, list[str]] = {}
    for name, inner in fields.items():
        found |= class_names(inner, f"{column}.{name}" if column else name)
    return found


@contextmanager
def _naming_damage(reading: Reading) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        kind = reading.format.title()
        raise NlituneError(f"{reading.file} is truncated or damaged {kind} ({error}).") from None


def _adopt(schema: Any, reading: Reading) -> list[tuple[str, ...]]:
    """The path through any structs to each cell that is wanted; none for an absent one."""
    if stored := (schema.metadata or {}).get(b"huggingface"):
        about = json.loads(stored)
        info = about.get("info") if isinstance(about, dict) else None
        features = info.get("features") if isinstance(info, dict) else None
        reading.class_names = class_names(features) | reading.class_names
    paths = sorted(_paths(schema), key=len)
    return [() if at is None else paths[at] for at in reading.adopt(list(map(".".join, paths)), 1)]


def _paths(fields: Iterable[Any]) -> Iterator[tuple[str, ...]]:
    import pyarrow

    for field in fields:
        yield (field.name,)
        if pyarrow.types.is_struct(field.type):
            yield from ((field.name, *path) for path in _paths(field.type))


def _rows(
    batches: Iterable[Any], paths: list[tuple[str, ...]], content: bytes, reading: Reading
) -> Iterator[Row]:
    places, size = itertools.count(1), 0
    for batch in batches:
        batch.validate(full=True)
        size += batch.nbytes  # repeated values take no room until they are decoded
        reading.check_size(size, content)
        for start in range(0, len(batch), _BATCH):
            part = batch.slice(start, _BATCH)
            columns = [_cells(part, path) if path else [None] * len(part) for path in paths]
            yield from ((next(places), cells) for cells in zip(*columns, strict=True))


def _cells(batch: Any, path: tuple[str, ...]) -> list[Any]:
    column = batch.column(batch.schema.names.index(path[0]))
    for name in path[1:]:
        column = column.flatten()[[field.name for field in column.type].index(name)]
    return column.to_pylist()
