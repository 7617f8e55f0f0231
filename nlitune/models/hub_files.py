"""Reading a Hugging Face folder so that no code is fetched, and none from the folder runs."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from nlitune.errors import NlituneError

_SAFELY = {"local_files_only": True, "trust_remote_code": False}
_NO_CODE = "and nlitune runs no code from an encoder's files or from the hub."


def read_classifier(folder: Path) -> tuple[Any, Any, set[str]]:
    """The tokenizer, the network with a head, and the names of the weights that the files lack."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    with _explaining(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder, **_SAFELY)
        network, report = AutoModelForSequenceClassification.from_pretrained(
            folder,
            config=_read_config(folder),
            dtype=torch.float32,
            weights_only=True,
            use_kernels=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **_SAFELY,
        )
    lacking = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return tokenizer, network, lacking


def read_labels(folder: Path) -> tuple[str, ...]:
    """The names of a classifier's outputs."""
    with _explaining(folder):
        names = _read_config(folder).id2label
    return tuple(str(names[at]) for at in sorted(names))


def _read_config(folder: Path) -> Any:
    from transformers import MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING as CLASSIFIERS
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(folder, **_SAFELY)
    if type(config) not in CLASSIFIERS:
        raise NlituneError(f'transformers has no classifier of the type "{config.model_type}".')
    classifier = CLASSIFIERS[type(config)]
    # A few architectures, and the quantisers, fetch kernels whatever `use_kernels` says.
    source = inspect.getsource(sys.modules[classifier.__module__])
    if re.search(r"\b(get|lazy_load)_kernel\(", source):
        raise NlituneError(f'The type "{config.model_type}" fetches kernels, {_NO_CODE}')
    if getattr(config, "quantization_config", None):
        raise NlituneError(f"Its weights are quantised, which needs kernels, {_NO_CODE}")
    # These keys could name a kernel on the hub, or a file that the encoder's hash leaves out.
    config._attn_implementation = "sdpa" if classifier._supports_sdpa else "eager"
    config._experts_implementation = config.transformers_weights = None
    return config


@contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file has its own parser, with errors of its own
        raise NlituneError(f"Cannot load the encoder in {folder}. {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, NlituneError):
        return str(error)
    if isinstance(error, UnpicklingError):
        return f"Its pytorch_model.bin is damaged or holds more than tensors, {_NO_CODE}"
    if "trust_remote_code" in str(error):
        return f"It needs code of its own, {_NO_CODE}"
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]
