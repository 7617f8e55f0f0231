"""All that needs a GPU, most important first, in eight minutes and with no network.

    python -m tests.gpu_check [--out DIR] [--device cpu]

DIR gets each part's findings as PART.json, and its output as PART.log. The exit status is 1 if a
finding misses its bound, or a part does not end. On a CPU the parts are tiny and judge no speed.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

ALL_SECONDS = 465
SLOW_IMPORTS = [
    *("torch._dynamo", "nltk", "nlitune.api", "nlitune.training.fused.cpu.engine"),
    *("nlitune.workers.processes", "nlitune.cli.progress", "tests.shortcuts"),
]


def main():
    deadline = time.monotonic() + ALL_SECONDS
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-check"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    out = options.out.absolute()
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    os.environ.update(CUDA_VISIBLE_DEVICES=first_gpu, HF_HUB_OFFLINE="1")
    os.environ.pop("NLITUNE_STORAGE", None)
    import torch

    from tests.gpu_check import parts, running

    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} sees no GPU. --device cpu runs a tiny version.")
    out.mkdir(parents=True, exist_ok=True)

    # A fork saves the imports, but CUDA does not survive one.
    multiprocessing.set_start_method("fork" if options.device == "cpu" else "spawn")
    for module in SLOW_IMPORTS if options.device == "cpu" else ():
        importlib.import_module(module)
    size, verdicts = parts.TINY if options.device == "cpu" else parts.FULL, []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # so that no stored self-check answers
        for part, seconds in parts.LIMITS.items():
            limit = max(
                0, min(seconds if size.is_full else ALL_SECONDS, deadline - time.monotonic())
            )
            result = running.run_part(part, size, Path(scratch), out, limit)
            (out / f"{part.__name__}.json").write_text(json.dumps(result, indent=2))
            print(f"{part.__name__}: {result['verdict']} ({result['seconds']:.0f} s)")
            for finding in result["findings"]:
                print(f"  {finding['what']}: {finding['found']}{'  MISSED' * (not finding['met'])}")
            sys.stdout.flush()
            verdicts.append(result["verdict"])
    print(f"The findings and the logs are in {out}.")
    sys.exit(set(verdicts) != {"passed"})


if __name__ == "__main__":
    main()
