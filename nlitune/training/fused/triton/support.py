"""Whether the Triton engine can run on a device. Importing this needs no Triton."""

import json
import logging
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import platformdirs
import torch

from nlitune.data.encoded import EncodedData
from nlitune.home import atomic_write
from nlitune.specs.spec import digest
from nlitune.specs.trial import TrialConfig
from nlitune.training.apart import NoAnswerError, call_apart
from nlitune.training.devices import capability
from nlitune.training.fused.triton import self_check
from nlitune.training.fused.triton.settings import Settings

logger = logging.getLogger(__name__)

CHECK_SECONDS = 600
"""Most of the self-check's time goes to compiling the kernels."""

verdicts: dict[str, str | None] = {}
"""This run's self-checks, by a hash of all that they depend on. Its workers are given them."""


def find_obstacle(config: TrialConfig, data: EncodedData, settings: Settings) -> str | None:
    """Why the kernels cannot train this trial here, or None. A GPU has to prove that they can."""
    device = settings.device
    try:
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"it needs Triton 3.6 (PyTorch 2.10), and this is {triton.__version__}"
    if device.type == "cpu":
        is_interpreted = triton.knobs.runtime.interpret
        return None if is_interpreted else "it needs a CUDA GPU, or TRITON_INTERPRET=1"
    if torch.version.hip:
        return "it needs an NVIDIA GPU"
    major, minor = capability(device)
    if major < 8:
        return f"it needs compute capability 8.0, and this GPU has {major}.{minor}"
    machine = torch.cuda.get_device_name(device), _driver(), triton.__version__, _software()
    kernels = config.import_path, data.vectors.shape[1], len(data.label_names), settings.precision
    if (key := digest([machine, kernels], 32)) not in verdicts:
        path = platformdirs.user_cache_path("nlitune") / "self-checks" / f"{key}.json"
        verdicts[key] = _stored_or_checked(path, config, data, settings)
    return verdicts[key]


def _stored_or_checked(
    path: Path, config: TrialConfig, data: EncodedData, settings: Settings
) -> str | None:
    with suppress(OSError, ValueError):
        return json.loads(path.read_text())
    logger.info("Checking the Triton kernels for %s on %s.", config.model, settings.device)
    sample = self_check.with_random_pairs(data)
    try:
        verdict = call_apart(self_check.compare, config, sample, settings, seconds=CHECK_SECONDS)
    except NoAnswerError as error:  # not stored: the card may be full, or a C compiler missing
        return f"its self-check failed ({error})"
    with suppress(OSError), atomic_write(path) as scratch:
        scratch.write_text(json.dumps(verdict))
    return verdict


@cache
def _driver() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


@cache
def _software() -> str:
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return digest([version("nlitune"), torch.__version__, torch.version.cuda, sources], 32)
