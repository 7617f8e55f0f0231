"""Read any file of word vectors, known by its content."""

import codecs
from collections.abc import Collection

from nlitune.data import limits
from nlitune.data.files import InputFile, is_safetensors, open_content
from nlitune.data.vectors.fasttext import is_fasttext, read_fasttext
from nlitune.data.vectors.scan import Scan, Vectors
from nlitune.data.vectors.tensors import read_safetensors
from nlitune.data.vectors.word2vec import read_word2vec
from nlitune.errors import NlituneError


def read_vectors(
    file: InputFile,
    *,
    wanted: Collection[str] | None = None,
    first: int | None = None,
    read_on: bool = True,
) -> Vectors:
    """The rows of the `wanted` words in every case, or the `first` rows, or else all.

    With `read_on` off, reading stops after the `first` rows, and the rest goes unchecked.
    """
    if file.path.is_dir() and len(found := list(file.path.glob("*.safetensors"))) == 1:
        file = InputFile(found[0])
    scan = Scan(file, wanted, first, read_on)
    with open_content(file, limits.VECTOR_BYTES) as stream:
        head = stream.peek(32)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise NlituneError(f"{file} is UTF-16, and word vectors must be UTF-8. Convert it.")
        if is_fasttext(head):
            read_fasttext(stream, scan)
        elif is_safetensors(head):
            read_safetensors(scan)
        else:
            read_word2vec(stream, scan)
    return scan.result()
