"""Read a table in any format, known by its content.

A format is a function that gives rows, and its line in `BINARY_FORMATS` or in `text_formats`.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from nlitune.data import limits
from nlitune.data.files import ZIP, open_content
from nlitune.data.tables.arrow import ARROW_FILE, ARROW_STREAM, read_arrow, read_parquet
from nlitune.data.tables.decoding import open_text
from nlitune.data.tables.delimited import read_delimited
from nlitune.data.tables.headers import Reading, Row
from nlitune.data.tables.sheets import read_workbook

TextFormats = Mapping[str, Callable[[io.TextIOWrapper, Any], Iterable[Row]]]
"""Readers, by a pattern for how their text starts. Text that fits none is CSV or TSV."""

BINARY_FORMATS: dict[bytes, Callable[[bytes, Reading], Iterable[Row]]] = {
    ZIP: read_workbook,
    b"PAR1": read_parquet,
    ARROW_FILE: read_arrow,
    ARROW_STREAM: read_arrow,
}
"""Readers, by the first bytes of their files."""


def read_table(reading: Reading, text_formats: TextFormats) -> Iterator[Row]:
    """Each row's place, and the cells that `reading` adopts."""
    with open_content(reading.file, limits.CORPUS_BYTES) as stream:
        for mark, read_binary in BINARY_FORMATS.items():
            if stream.peek().startswith(mark):
                reading.encoding, reading.unit = None, "row"
                yield from read_binary(stream.read(), reading)
                return
        with open_text(stream, reading) as text:
            start = text.read(4096).lstrip()
            text.seek(0)
            fitting = (read for pattern, read in text_formats.items() if re.match(pattern, start))
            yield from next(fitting, read_delimited)(text, reading)
