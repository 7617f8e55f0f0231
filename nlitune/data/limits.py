"""Limits far above real use, so that a wrong or hostile file is refused quickly."""

SENTENCE_CHARACTERS = 100_000
SENTENCE_TOKENS = 10_000
LINE_LENGTH = 2**21
"""Characters in a line of a corpus, or bytes in a line of a vector file."""

LABELS = 100
DIMENSION = 2**16

CORPUS_BYTES = 4 * 2**30
VECTOR_BYTES = 64 * 2**30
"""The size of a file once it is decompressed."""

EXPANSION = 200
EXPANSION_ALLOWANCE = 2**26
"""A compressed file may grow `EXPANSION` times, plus this many bytes. Text grows about 5 times."""


def most_bytes(stored: int, ceiling: int) -> int:
    """How large a file that takes `stored` bytes on disk may become."""
    return min(ceiling, EXPANSION * stored + EXPANSION_ALLOWANCE)
