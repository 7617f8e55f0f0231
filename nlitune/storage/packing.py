"""Labels and clusters as short text, for Optuna's JSON attributes."""

import base64
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

PREDICTIONS = "nlitune:predictions"  # a trial's system attribute


def pack_labels(labels: ArrayLike) -> str:
    """Class indices as little-endian 16-bit integers."""
    return _pack(np.asarray(labels, "<u2").tobytes())


def unpack_labels(text: str) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u2").astype(np.int64)


def pack_clusters(firsts: NDArray[np.int64]) -> str:
    """How far each pair lies behind the first of its cluster, as little-endian 32-bit integers."""
    return _pack((np.arange(len(firsts)) - firsts).astype("<u4").tobytes())


def unpack_clusters(text: str, pairs: int) -> NDArray[np.int64] | None:
    """None unless the text is that of so many pairs."""
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(text), 4 * pairs + 1)
    except (ValueError, zlib.error):
        return None
    return np.arange(pairs) - np.frombuffer(content, "<u4") if len(content) == 4 * pairs else None


def _pack(content: bytes) -> str:
    """Base64 of zlib.

    The text has spaces, which decoding ignores: one long word in a study's attributes would
    stretch its whole page in optuna-dashboard.
    """
    text = base64.b64encode(zlib.compress(content, 9)).decode()
    return " ".join(text[start : start + 12] for start in range(0, len(text), 12))
