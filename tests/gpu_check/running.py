"""A part of the check in a process of its own, with a time limit."""

import json
import logging
import multiprocessing
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from nlitune.training.faults import describe, describe_exit


def run_part(part, size, scratch, out, seconds):
    """Its result. What it found before it crashed or ran out of time is kept."""
    folder, started = scratch / part.__name__, time.monotonic()
    folder.mkdir()
    (found := folder / "findings.jsonl").touch()
    log = out / f"{part.__name__}.log"
    process = multiprocessing.Process(target=_find, args=(part, size, found, log))
    process.start()
    process.join(seconds)
    if process.is_alive():
        kill(process)
        verdict = f"stopped at its limit of {seconds:.0f} seconds"
    else:
        verdict = describe_exit(process.exitcode) if process.exitcode else None
    findings = [json.loads(line) for line in found.read_text().splitlines()]
    verdict = verdict or ("passed" if all(each["met"] for each in findings) else "missed")
    return {"verdict": verdict, "seconds": time.monotonic() - started, "findings": findings}


def kill(process):
    """With its workers, which would otherwise save their cells."""
    family = psutil.Process(process.pid)
    for member in [family, *family.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.join()


def write_output_to(log):
    with Path(log).open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _find(part, size, found, log):
    def report(what, value, met=True):
        with found.open("a") as file:
            print(json.dumps({"what": what, "found": value, "met": bool(met)}), file=file)

    write_output_to(log)
    logging.basicConfig()
    os.chdir(found.parent)
    os.environ.update(
        NLITUNE_HOME=str(found.parent / "home"), NLITUNE_CONFIG=str(found.parent / "nlitune.toml")
    )
    try:
        part(size, report)
    except Exception as error:
        report("error", describe(error), met=False)
        raise
