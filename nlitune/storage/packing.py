"""Arrays as short text, for Optuna's JSON attributes."""

import base64
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A trial's system attributes.
CURVE = "nlitune:curve:"  # then the first epoch of the stretch that the attribute holds
PREDICTIONS = "nlitune:predictions"


def pack_labels(labels: ArrayLike) -> str:
    """Class indices as base64 of zlib of little-endian 16-bit integers.

    The text has spaces, which decoding ignores: one long word in a study's attributes would
    stretch its whole page in optuna-dashboard.
    """
    text = base64.b64encode(zlib.compress(np.asarray(labels, "<u2").tobytes(), 9)).decode()
    return " ".join(text[start : start + 12] for start in range(0, len(text), 12))


def unpack_labels(text: str) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<u2").astype(np.int64)


def pack_curve(epochs: ArrayLike) -> str:
    """Rows of (train loss, dev loss, dev accuracy) as base64 of little-endian doubles."""
    return base64.b64encode(np.asarray(epochs, "<f8").tobytes()).decode()


def unpack_curve(text: str) -> NDArray[np.float64]:
    return np.frombuffer(base64.b64decode(text), "<f8").reshape(-1, 3)
