"""The binary tables: Excel workbooks and Parquet."""

import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from nlitune.data import limits
from nlitune.data.files import too_large
from nlitune.data.tables.headers import TITLE_ROWS, Reading, Row, is_blank
from nlitune.errors import NlituneError, suggest


def read_workbook(content: bytes, reading: Reading) -> list[Row]:
    """The rows of the sheet that was named, or else of the one with the wanted columns."""
    import openpyxl

    reading.format = "xlsx"
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()), content, reading)
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other things unused
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheet = _choose_sheet({sheet.title: sheet for sheet in book.worksheets}, reading)
            header = reading.find_header(_top(sheet))
            return list(reading.rows_below(header, enumerate(sheet.values, 1)))
    except NlituneError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise NlituneError(f"{reading.file} is a damaged workbook ({error}).") from None


def _top(sheet: Any) -> list[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table
    return list(enumerate(itertools.islice(sheet.values, TITLE_ROWS), 1))


def _choose_sheet(sheets: dict[str, Any], reading: Reading) -> Any:
    if name := reading.file.member:
        if name not in sheets:
            raise NlituneError(
                f'{reading.file.path} has no sheet "{name}". {suggest(name, sheets)}'
            )
        return sheets[name]
    tops = {title: _top(sheet) for title, sheet in sheets.items()}
    scores = {
        title: min(reading.find_header(top).score, 2)
        for title, top in tops.items()
        if not all(is_blank(cells) for _, cells in top)
    }
    if not scores:
        raise NlituneError(f"{reading.file} is empty.")
    best = [title for title in scores if scores[title] == max(scores.values())]
    if len(best) > 1:
        raise NlituneError(
            f"{reading.file} has several sheets that may be meant: {', '.join(best)}. Name one "
            f'with --member, or as {{ path = "{reading.file.path.name}", member = "{best[0]}" }}.'
        )
    return sheets[best[0]]


def read_parquet(content: bytes, reading: Reading) -> Iterator[Row]:
    """The rows of a Parquet file, of which only the columns needed are decoded."""
    import pyarrow
    import pyarrow.parquet

    reading.format = "parquet"
    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        groups = [table.metadata.row_group(at) for at in range(table.num_row_groups)]
        _check_size(sum(group.total_byte_size for group in groups), content, reading)
        names = table.schema_arrow.names
        chosen = [None if at is None else names[at] for at in reading.adopt(names, 1)]
        places, size = itertools.count(1), 0
        for batch in table.iter_batches(1024, columns=list({*chosen} - {None}), use_threads=False):
            size += batch.nbytes  # repeated values take no room until they are decoded
            _check_size(size, content, reading)
            yield from ((next(places), list(map(row.get, chosen))) for row in batch.to_pylist())
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise NlituneError(f"{reading.file} is truncated or damaged Parquet ({error}).") from None


def _check_size(size: int, content: bytes, reading: Reading) -> None:
    if size > (most := limits.most_bytes(len(content), limits.CORPUS_BYTES)):
        raise too_large(reading.file, most)
