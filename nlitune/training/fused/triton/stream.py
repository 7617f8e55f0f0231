"""A cohort's stream, fed without ever waiting for it. On a CPU each job simply runs."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from numpy.typing import NDArray
from torch import Tensor

from nlitune.training.fused.cuda.graphs import GraphStream, Step

TURNS_IN_FLIGHT = 3
"""A launch blocks the host once the driver's queue is full, so only so much is queued."""


def upload(target: Tensor, values: NDArray) -> None:
    """Queue a copy from the host. Only a copy from pinned memory lets the host run ahead."""
    source = torch.empty(target.shape, dtype=target.dtype, pin_memory=target.is_cuda)
    source.numpy()[:] = values
    target.copy_(source, non_blocking=True)


class PacedStream(GraphStream):
    """Jobs wait on the host, and are launched a turn at a time as the device gets through them."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._turns: deque[torch.cuda.Event] = deque()

    def supply(self, jobs: deque[Step], turn: int) -> bool:
        """Launch what there is room for, `turn` jobs at a time. True once all have run."""
        while self._turns and self._turns[0].query():
            self._turns.popleft()
        while jobs and len(self._turns) < TURNS_IN_FLIGHT:
            with self.current():
                for _ in range(min(turn, len(jobs))):
                    jobs.popleft()()
            if self._stream:
                self._turns.append(self._stream.record_event())
        return not (jobs or self._turns)

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """For work on tensors that other streams made or will read. Only this stream is awaited."""
        self.open()
        with self.current():
            yield
        if self._stream:
            self._stream.synchronize()

    def _capture(self, step: Step) -> Step:
        # Not `torch.cuda.graph`, which would first wait for every other study's work.
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
        return graph.replay
