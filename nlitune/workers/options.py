"""How a run is carried out. None of this is part of a study's identity."""

import math
import os
from dataclasses import dataclass

from nlitune.errors import require_at_least, require_whole


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    device: str = "auto"
    engine: str = "auto"
    workers: int = 1
    threads: int | None = None
    parallel: int = 4
    lease_seconds: float = 60
    checkpoint_seconds: float = 60
    retry_failed: bool = False
    deadline: float = math.inf  # on `time.time`; a trial stops where its next step would pass it

    def __post_init__(self) -> None:
        require_whole(1, "workers", self.workers, most=1024)
        require_whole(1, "threads", self.threads, most=4096)
        require_whole(1, "parallel", self.parallel)
        require_at_least(1, "lease_seconds", self.lease_seconds)
        require_at_least(0, "checkpoint_seconds", self.checkpoint_seconds)

    @property
    def threads_each(self) -> int:
        """`threads`, else $OMP_NUM_THREADS, else an equal share of this process's cores."""
        usual = os.environ.get("OMP_NUM_THREADS", "")
        if asked := self.threads or (int(usual) if usual.isdecimal() else 0):
            return asked
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return max(1, (cores or 1) // self.workers)
