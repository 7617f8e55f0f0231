"""The Slurm example, run by bash with stand-ins for `nlitune` and `scontrol`."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.processes import wait_until

SCRIPT = Path(__file__).parents[2] / "storage" / "workers.sbatch"
STAND_INS = {
    "nlitune": "trap 'sleep 0.3; touch saved; exit 143' TERM; touch up; while sleep .1; do :; done",
    "scontrol": 'test -e saved && echo "$@" > requeued',
}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=["pre-empted", "time-up"])
def test_the_worker_saves_before_the_job_ends(tmp_path, number):
    for name, body in STAND_INS.items():
        Path(name).write_text(f"#!/bin/bash\n{body}\n")
        Path(name).chmod(0o755)
    slurm = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "7",
        "SLURM_ARRAY_JOB_ID": "7",
        "SLURM_ARRAY_TASK_ID": "16",
        "NLITUNE_STORAGE": "x",
    }
    job = subprocess.Popen(["bash", SCRIPT], env=os.environ | slurm)
    wait_until(Path("up").exists)
    job.send_signal(number)
    assert job.wait(60) == 143
    assert Path("saved").exists()
    requeued = Path("requeued").read_text() if Path("requeued").exists() else None
    assert requeued == ("requeue 7_16\n" if number == signal.SIGUSR1 else None)
