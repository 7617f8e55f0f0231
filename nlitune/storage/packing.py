"""Labels as short text, for Optuna's JSON attributes."""

import base64
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

PREDICTIONS = "nlitune:predictions"  # a trial's system attribute


def pack_labels(labels: ArrayLike) -> str:
    """Class indices as base64 of zlib of little-endian 16-bit integers.

    The text has spaces, which decoding ignores: one long word in a study's attributes would
    stretch its whole page in optuna-dashboard.
    """
    text = base64.b64encode(zlib.compress(np.asarray(labels, "<u2").tobytes(), 9)).decode()
    return " ".join(text[start : start + 12] for start in range(0, len(text), 12))


def unpack_labels(text: str) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u2").astype(np.int64)
