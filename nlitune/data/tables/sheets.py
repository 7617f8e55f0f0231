"""Excel workbooks."""

import io
import itertools
import warnings
import zipfile
from typing import Any

from nlitune.data.tables.headers import TITLE_ROWS, Reading, Row, is_blank
from nlitune.errors import NlituneError, suggest


def read_workbook(content: bytes, reading: Reading) -> list[Row]:
    """The rows of the sheet that was named, or else of the one with the wanted columns."""
    import openpyxl

    reading.format = "xlsx"
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        reading.check_size(sum(entry.file_size for entry in archive.infolist()), content)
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
