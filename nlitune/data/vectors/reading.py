"""Read any file of word vectors, known by its content."""

from collections.abc import Collection

from nlitune.data import limits
from nlitune.data.files import InputFile, open_content
from nlitune.data.vectors.scan import Scan, Vectors
from nlitune.data.vectors.word2vec import read_word2vec


def read_vectors(
    file: InputFile,
    *,
    wanted: Collection[str] | None = None,
    first: int | None = None,
    read_on: bool = True,
) -> Vectors:
    scan = Scan(file, wanted, first, read_on)
    with open_content(file, limits.VECTOR_BYTES) as stream:
        read_word2vec(stream, scan)
    return scan.result()
