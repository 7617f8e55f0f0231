"""A dataset's splits, written out as a folder that is a dataset again."""

import io
from pathlib import Path

import pandas as pd

from nlitune.data.corpora.pairs import Pair
from nlitune.data.splits import Splits
from nlitune.errors import NlituneError
from nlitune.home import atomic_write
from nlitune.spreadsheet import write_csv


def write_splits(splits: Splits, folder: Path) -> list[Path]:
    """Write train.csv, dev.csv and test.csv. A file with other content is never replaced."""
    contents = {}
    for name, part in splits.parts.items():
        text = io.StringIO()
        write_csv(pd.DataFrame([pair[:3] for pair in part.pairs], columns=Pair._fields[:3]), text)
        contents[folder.expanduser() / f"{name}.csv"] = text.getvalue().encode()
    try:
        for path, content in contents.items():
            if path.exists() and path.read_bytes() != content:
                raise NlituneError(f"{path} exists, with other content. Choose another --out.")
        for path, content in contents.items():
            with atomic_write(path) as scratch:
                scratch.write_bytes(content)
    except OSError as error:
        raise NlituneError(f"Cannot write in {folder}: {error.strerror}.") from None
    return list(contents)
