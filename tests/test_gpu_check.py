import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.gpu_check import running
from tests.processes import forks, wait_until

ROOT = Path(__file__).parents[1]
PARTS = ["self_check", "engines", "speed", "kill_and_resume", "twelve_studies", "transformer"]


@pytest.mark.triton
def test_the_tiny_version_passes_every_part(tmp_path):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.gpu_check", "--device", "cpu", "--out", tmp_path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    for part in PARTS:
        result = json.loads((tmp_path / f"{part}.json").read_text())
        assert (result["verdict"], bool(result["findings"])) == ("passed", True)


def misbehave(how, report):
    report("first", 1, met=how != "miss")
    if how == "exit":
        os._exit(3)
    if how == "hang":
        time.sleep(3600)


@pytest.mark.parametrize(
    ("how", "verdict"), [("miss", "missed"), ("exit", "exit status 3"), ("hang", "at its limit")]
)
def test_a_part_that_goes_wrong_keeps_its_findings(tmp_path, monkeypatch, how, verdict):
    def join(process, seconds=None):
        wait_until(lambda: Path("misbehave/findings.jsonl").read_text())
        real_join(process, seconds)

    real_join = forks.Process.join
    monkeypatch.setattr(forks.Process, "join", join)
    monkeypatch.setattr(running, "multiprocessing", forks)
    result = running.run_part(misbehave, how, tmp_path, tmp_path, 0 if how == "hang" else 600)
    assert verdict in result["verdict"]
    assert [finding["what"] for finding in result["findings"]] == ["first"]
