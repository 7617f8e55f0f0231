"""Sharing jobs out between threads, while the calling thread stays free to be interrupted."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from typing import TypeVar

import torch

from nlitune.training.engine import Poll

POLL_SECONDS = 0.05

Result = TypeVar("Result")


def run_jobs(jobs: Mapping[int, Callable[[Poll], Result]], poll: Poll) -> dict[int, Result]:
    """Start the jobs in their order, on as many threads as torch may use.

    A job gets a poll of its own, which raises once `poll` or another job has raised.
    """
    abandoned = threading.Event()

    def check() -> None:
        if abandoned.is_set():
            raise CancelledError

    # Adam's moments and saturated gates decay into denormal numbers, which many processors
    # handle a hundred times more slowly. The setting belongs to a thread, so the caller's stays.
    pool = ThreadPoolExecutor(
        torch.get_num_threads(), "nlitune-engine", torch.set_flush_denormal, (True,)
    )
    try:
        futures = {key: pool.submit(job, check) for key, job in jobs.items()}
        running = set(futures.values())
        while running:
            poll()
            done, running = wait(running, POLL_SECONDS, FIRST_EXCEPTION)
            for future in done:
                future.result()
        return {key: future.result() for key, future in futures.items()}
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
