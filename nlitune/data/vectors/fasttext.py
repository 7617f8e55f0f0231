"""fastText's own .bin, from which only the rows of the wanted words' subwords are read.

The file holds the settings, the dictionary, and a matrix with a row for each word and then one for
each bucket of character n-grams. A word's vector is the mean of its own row and its n-grams' rows.
gensim's loader is not used, because it holds the whole matrix: 4.8 GB for the published models.
"""

import io
import re
import struct
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nlitune.data.vectors.scan import Scan
from nlitune.errors import NlituneError

_MAGIC = struct.pack("<i", 793712314)
_NEWEST_VERSION = 12
_SUPERVISED = 3


def is_fasttext(head: bytes) -> bool:
    """The oldest files have no magic number. They open with six small settings and the loss."""
    return head.startswith(_MAGIC) or bool(re.match(rb"(?s)(..\0\0){6}[\1-\4]\0\0\0", head))


def read_fasttext(stream: io.BufferedReader, scan: Scan) -> None:
    """Read the words that `scan` wants, and spell from subwords those that the file lacks."""
    from gensim.models.fasttext import ft_ngram_hashes

    is_marked = stream.peek(4).startswith(_MAGIC)
    (version,) = _unpack(stream, "<4xi", scan) if is_marked else (_NEWEST_VERSION,)
    dimension, *_, model, buckets, shortest, longest = _unpack(stream, "<11i12x", scan)
    if version > _NEWEST_VERSION:
        raise NlituneError(f"{scan.file} has version {version} of fastText's format: too new.")
    if version < _NEWEST_VERSION and model == _SUPERVISED:
        longest = 0  # those classifiers had no subwords, whatever their settings say
    scan.begin("fastText binary", dimension)
    entries, words = _unpack(stream, "<2i12x", scan)
    (pruned,) = _unpack(stream, "<q", scan) if is_marked else (0,)
    kept: dict[str, int] = {}
    for row in range(entries):
        token = _read_token(stream, scan)
        if row < words and (word := scan.offer(token)) is not None:
            kept[word] = row
    if pruned > 0 or (is_marked and _unpack(stream, "?", scan)[0]):
        raise NlituneError(f"{scan.file} is a quantised fastText model. Use its .bin or .vec.")
    if _unpack(stream, "<2q", scan) != (words + buckets, dimension) or min(buckets, shortest) < 0:
        raise NlituneError(f"{scan.file} is damaged: its matrix does not fit its dictionary.")

    def subword_rows(word: str) -> list[int]:
        if not longest or not buckets or word == "</s>":
            return []
        hashes = ft_ngram_hashes(word, shortest, min(longest, len(word) + 2), buckets)
        return [words + bucket for bucket in hashes]

    unknown = sorted(word for word in scan.wanted or () if word not in kept)
    scan.composed = [word for word in unknown if subword_rows(word)]
    names = [*kept, *scan.composed]
    rows, ends = array("q"), [0]
    for word in names:
        rows.extend(([kept[word]] if word in kept else []) + subword_rows(word))
        ends.append(len(rows))
    sums = _sum_rows(stream, scan, np.array(rows), np.array(ends), words + buckets)
    for word, total, count in zip(names, sums, np.diff(ends), strict=True):
        scan.add(word, total / count, "in the matrix")


def _sum_rows(
    stream: io.BufferedReader,
    scan: Scan,
    rows: NDArray[np.int64],
    ends: NDArray[np.int64],
    height: int,
) -> NDArray[np.float32]:
    """For each word the sum of `rows[ends[word] : ends[word + 1]]`, in one forward pass."""
    from scipy.sparse import csr_array

    shape = (len(ends) - 1, height)
    uses = csr_array((np.ones(len(rows), np.float32), rows, ends), shape=shape).tocsc()
    uses.sum_duplicates()
    sums = np.zeros((shape[0], scan.dimension), np.float32)
    start, size = stream.tell(), 4 * scan.dimension
    # The last row is read too, to notice a truncated file.
    for row in np.union1d(rows, [height - 1]).tolist():
        stream.seek(start + row * size)
        vector = np.frombuffer(_read(stream, size, scan), "<f4")
        users = slice(uses.indptr[row], uses.indptr[row + 1])
        sums[uses.indices[users]] += uses.data[users, None] * vector
    return sums


def _read_token(stream: io.BufferedReader, scan: Scan) -> bytes:
    """A dictionary entry's word. Its count and its kind are passed over."""
    token = bytearray()
    while (byte := stream.read(1)) not in (b"\0", b""):
        token += byte
    _read(stream, 9, scan)
    return bytes(token)


def _unpack(stream: io.BufferedReader, layout: str, scan: Scan) -> tuple[Any, ...]:
    return struct.unpack(layout, _read(stream, struct.calcsize(layout), scan))


def _read(stream: io.BufferedReader, size: int, scan: Scan) -> bytes:
    if len(content := stream.read(size)) < size:
        raise scan.truncated("the middle of the model")
    return content
