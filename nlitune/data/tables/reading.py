"""Read a table in any format, known by its content."""

import io
from collections.abc import Callable, Iterator
from typing import Any

from nlitune.data import limits
from nlitune.data.files import ZIP, open_content
from nlitune.data.tables.decoding import open_text
from nlitune.data.tables.delimited import read_delimited
from nlitune.data.tables.headers import Reading, Row
from nlitune.data.tables.sheets import read_parquet, read_workbook


def read_table(
    reading: Reading, read_text: Callable[[io.TextIOWrapper, Any], Iterator[Row]] = read_delimited
) -> Iterator[Row]:
    """Each row's place, and the cells that `reading` adopts."""
    with open_content(reading.file, limits.CORPUS_BYTES) as stream:
        if (head := stream.peek(4)).startswith((ZIP, b"PAR1")):
            reading.encoding, reading.unit = None, "row"
            read = read_workbook if head.startswith(ZIP) else read_parquet
            yield from read(stream.read(), reading)
        else:
            with open_text(stream, reading) as text:
                yield from read_text(text, reading)
