"""A queue of work on a GPU, whose repeated steps are replayed as CUDA graphs."""

import gc
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from weakref import WeakSet

import torch
from numpy.typing import NDArray
from torch import Tensor

logger = logging.getLogger(__name__)

Step = Callable[[], None]

owners: WeakSet["GraphStream"] = WeakSet()
"""The live GraphStreams that have a CUDA stream to themselves."""


@cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    """All that torch has for a GPU. Each keeps the memory freed on it, so the first are reused."""
    return [torch.cuda.Stream(device) for _ in range(32)]


@contextmanager
def _no_collection() -> Iterator[None]:
    """The garbage collector may free an abandoned cohort's graphs, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GraphStream:
    """A CUDA stream and the graphs captured on it. On a CPU it simply runs each step."""

    def __init__(self, device: torch.device) -> None:
        # Freeing a graph frees its stream's cuBLAS workspace, which every other graph of that
        # stream still writes to. So a stream's graphs have one owner, and are dropped together.
        streams = _streams(device) if device.type == "cuda" else []
        taken = [owner._stream for owner in owners]
        free = [stream for stream in streams if stream not in taken]
        self._stream: torch.cuda.Stream | None = next(iter(free or streams), None)
        self.capturing = bool(free)
        if free:
            owners.add(self)
        self.forget()

    def forget(self) -> None:
        """Drop the graphs, because the tensors that they read have been replaced."""
        self._replays: dict[Hashable, Step] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._stream else None

    def open(self) -> None:
        """Make this stream's later work wait for what the caller has queued so far."""
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))

    def close(self) -> None:
        """Make the caller's later work wait for this stream's. The host does not wait."""
        if self._stream:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)

    def feed(self, target: Tensor, values: NDArray) -> None:
        """Queue a copy from the host. Only a copy from pinned memory lets the host run ahead."""
        source = torch.from_numpy(values)
        with self.current():
            target.copy_(source.pin_memory() if self._stream else source, non_blocking=True)

    def run(self, shapes: Hashable, step: Step) -> None:
        """Queue `step`, which must launch the same work whenever `shapes` is the same."""
        with self.current():
            if replay := self._replays.get(shapes):
                replay()
                return
            # Capturing runs nothing, and needs the libraries warm: this run serves both ends.
            step()
            if not self.capturing:
                return
            try:
                with _no_collection():
                    self._replays[shapes] = self._capture(step)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.capturing = False
                self.forget()
                logger.warning(
                    "A CUDA graph could not be captured, so training goes on without, more "
                    "slowly: %s",
                    error,
                )

    def _capture(self, step: Step) -> Step:
        # A stream's graphs never overlap and keep no results, so they can share their memory.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            step()
        return graph.replay

    def current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()
