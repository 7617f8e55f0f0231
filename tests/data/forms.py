"""Writers for every form in which a corpus or word vectors may come."""

import bz2
import csv
import gzip
import io
import json
import lzma
import struct
import tarfile
import zipfile
from itertools import pairwise
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from nlitune.data.loading import load_data
from nlitune.home import Home
from nlitune.specs.loading import load_catalog

NAMES = ("premise", "hypothesis", "label")
PAIRS = [
    ("O cão está no jardim.", "Um animal está lá fora.", "entailment"),
    ("A tall, thin man; he waves.", 'The sign says "stop" & <go>.', "neutral"),
    ("None", "n/a", "contradiction"),
    ("A avó lê.", "null", "none"),
]


def table(rows, *, header=NAMES, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue().encode(encoding)


def records(rows, names=NAMES):
    return [dict(zip(names, row, strict=True)) for row in rows]


def json_lines(rows, names=NAMES):
    return "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records(rows, names)).encode()


def json_columns(rows, shape=list):
    columns = zip(NAMES, zip(*rows, strict=True), strict=True)
    return json.dumps({name: shape(cells) for name, cells in columns}).encode()


def xml(rows, attribute="entailment", prolog="", encoding="utf-8"):
    body = "".join(
        f"<pair {attribute}={quoteattr(label)}>\n<t>{escape(p)}</t><h>{escape(h)}</h></pair>\n"
        for p, h, label in rows
    )
    text = f'<?xml version="1.0" encoding="{encoding}"?>\n{prolog}<corpus>\n{body}</corpus>'
    return text.encode(encoding)


def workbook(**sheets):
    import openpyxl

    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def parquet(rows):
    import pyarrow
    import pyarrow.parquet

    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records(rows)), content)
    return content.getvalue()


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred(member):
    content, entry = io.BytesIO(), tarfile.TarInfo("folder/data")
    entry.size = len(member)
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(member))
    return content.getvalue()


WRAPPERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda data: zipped({"a/data": data, "README.txt": "x", "__MACOSX/a/._data": "x"}),
    "gzip in zip": lambda data: zipped({"data.gz": gzip.compress(data)}),
    "zip in gzip": lambda data: gzip.compress(zipped({"data": data})),
    "tar.gz": tarred,
}


def text_vectors(rows, header=True):
    lines = [f"{word} {' '.join(map(repr, vector))}\n" for word, vector in rows.items()]
    return (_header(rows) if header else b"") + "".join(lines).encode()


def binary_vectors(rows, end=b"\n"):
    return _header(rows) + b"".join(
        word.encode() + b" " + struct.pack(f"<{len(vector)}f", *vector) + end
        for word, vector in rows.items()
    )


def _header(rows):
    return f"{len(rows)} {len(next(iter(rows.values())))}\n".encode()


def save(content, name="input"):
    """Write a file in the current folder, with a name that says nothing of its format."""
    path = Path(name).absolute()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def catalog_of(text):
    return load_catalog(save(text, "nlitune.toml"))


def load(text, dataset="mine", embedding="mine", **options):
    catalog = catalog_of(text)
    return load_data(
        catalog.datasets[dataset], catalog.embeddings[embedding], Home.locate(), **options
    )


def sentences(data, side):
    ends = pairwise(side.offsets.tolist())
    return [" ".join(data.words[id] for id in side.ids[start:end]) for start, end in ends]
