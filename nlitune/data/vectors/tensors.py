"""NILC's layout: a matrix in a safetensors file, and its words in vocab.txt beside it."""

from typing import Any

from nlitune.data import limits
from nlitune.data.files import InputFile, open_content
from nlitune.data.vectors.scan import Scan
from nlitune.errors import InputUnavailableError, NlituneError

VOCABULARY = "vocab.txt"


def read_safetensors(scan: Scan) -> None:
    """Read the rows that `scan` wants. The file is mapped, so the others are never loaded."""
    from safetensors import SafetensorError, safe_open

    tokens = _read_tokens(scan)
    try:
        with safe_open(scan.file.path, framework="np") as tensors:
            matrix = _find_matrix(tensors, scan)
            height, dimension = matrix.get_shape()
            if height != len(tokens):
                raise NlituneError(
                    f"{scan.file} has {height:,} rows, and the {VOCABULARY} beside it has "
                    f"{len(tokens):,} lines. One of them is truncated, or they are no pair."
                )
            scan.begin("safetensors", dimension)
            for row, token in enumerate(tokens):
                if (word := scan.offer(token)) is not None:
                    scan.add(word, matrix[row : row + 1][0], f"row {row + 1}")
    except SafetensorError as error:
        raise NlituneError(f"{scan.file} is truncated, damaged or compressed ({error}).") from None


def _read_tokens(scan: Scan) -> list[bytes]:
    path = scan.file.path.with_name(VOCABULARY)
    if not path.exists():
        raise InputUnavailableError(f"{scan.file} needs its words, one a line, in {path}.")
    with open_content(InputFile(path), limits.CORPUS_BYTES) as stream:
        text = stream.read().removeprefix(b"\xef\xbb\xbf")
    return text.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")


def _find_matrix(tensors: Any, scan: Scan) -> Any:
    names = list(tensors.keys())
    if "embeddings" not in names and len(names) != 1:
        raise NlituneError(f'{scan.file} has {len(names)} tensors, and none named "embeddings".')
    matrix = tensors.get_slice("embeddings" if "embeddings" in names else names[0])
    if len(matrix.get_shape()) != 2 or matrix.get_dtype() not in ("F16", "F32", "F64"):
        raise NlituneError(
            f"{scan.file} holds {matrix.get_dtype()} of shape {matrix.get_shape()}, not a matrix "
            "of F16, F32 or F64."
        )
    return matrix
