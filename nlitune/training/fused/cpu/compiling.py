"""Compiling kernels with Numba, and keeping the compiled code."""

import hashlib
import logging
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import llvmlite
import numba
import numpy as np
import platformdirs
from numpy.typing import NDArray

from nlitune.models import lstm
from nlitune.training.fused import layout
from nlitune.training.fused.cpu.panels import PROCESSOR

logger = logging.getLogger(__name__)

Floats = Annotated[NDArray[np.float32], numba.float32[::1]]
Table = Annotated[NDArray[np.float32], numba.float32[:, ::1]]
Matrix = Annotated[NDArray[np.float32], numba.float32[:, :, ::1]]
"""A matrix stored in panels: see panels.py."""
Indices = Annotated[NDArray[np.int64], numba.int64[::1]]
IndexTable = Annotated[NDArray[np.int64], numba.int64[:, ::1]]
Mask = Annotated[NDArray[np.bool_], numba.boolean[:, ::1]]

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: numba.int64, float: numba.float32, bool: numba.boolean}
_SOURCES = Path(__file__).parent
_NUMBA_CONFIG: Any = numba.config  # its attributes are made at run time


def _numba_type(annotation: Any) -> Any:
    if hasattr(annotation, "_fields"):
        fields = get_type_hints(annotation, include_extras=True).values()
        return numba.types.BaseTuple.from_types(list(map(_numba_type, fields)), annotation)
    return _SCALARS.get(annotation) or annotation.__metadata__[0]


@cache
def cache_folder() -> Path | None:
    """A writable folder for the compiled code, named after all that decides that code.

    Numba notices a change to a kernel's own file, but not to one whose code or constants it uses.
    It tells processors apart, but two that compile at once can take the same file name.
    """
    files = [*sorted(_SOURCES.glob("*.py")), Path(layout.__file__), Path(lstm.__file__)]
    versions = sys.version_info[:2], numba.__version__, llvmlite.__version__
    identity = repr([PROCESSOR, versions, [path.read_bytes() for path in files]])
    name = f"kernels-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
    roots = (
        _NUMBA_CONFIG.CACHE_DIR,
        _SOURCES / "__pycache__",
        platformdirs.user_cache_path("nlitune"),
    )
    for root in filter(None, roots):
        folder = Path(root, name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError:
            continue
        if not any(folder.iterdir()):
            logger.info("Compiling the fused engine's kernels. Later runs reuse them.")
        return folder
    logger.warning(
        "No cache folder is writable, so every run compiles the fused engine's kernels. "
        "Set NUMBA_CACHE_DIR to a writable folder."
    )
    return None


def kernel(function: Function) -> Function:
    """Compile a function now, for the types that its annotations give. It releases the GIL."""
    hints = get_type_hints(function, include_extras=True)
    signature = tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")
    folder = cache_folder()
    configured, _NUMBA_CONFIG.CACHE_DIR = _NUMBA_CONFIG.CACHE_DIR, str(folder)
    try:
        compiler = numba.njit([signature], nogil=True, cache=bool(folder), error_model="numpy")
        return cast(Function, compiler(function))
    finally:
        _NUMBA_CONFIG.CACHE_DIR = configured
