"""A Hugging Face encoder in memory, and what the trials that start from it can share."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nlitune.data.encoded import Texts, TokenIds
from nlitune.data.encoders import Encoder, require_transformers
from nlitune.errors import NlituneError

TOKENIZED_AT_ONCE = 2048
# Nothing but safetensors and JSON is read, and no code from the folder runs.
_SAFELY = {"local_files_only": True, "trust_remote_code": False}


@dataclass(frozen=True, eq=False)
class Tokens:
    """Pairs as an encoder's tokenizer joins them, each as one sequence."""

    words: TokenIds
    segments: TokenIds | None  # which sentence each token belongs to, if the encoder is told
    truncated: NDArray[np.bool_]  # (pairs,)


class Pretrained:
    """An encoder with a classification head, and its tokenizer. No trial changes it."""

    def __init__(self, folder: Path, classes: int) -> None:
        require_transformers(f"The encoder in {folder}")
        from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

        try:
            with quietly(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # for whatever the file lacks
                self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, **_SAFELY)
                config = AutoConfig.from_pretrained(folder, num_labels=classes, **_SAFELY)
                # These two keys could name a kernel to fetch from the hub, and a pickle.
                config._attn_implementation = config.transformers_weights = None
                self.network, report = AutoModelForSequenceClassification.from_pretrained(
                    folder,
                    config=config,
                    dtype=torch.float32,
                    use_safetensors=True,
                    ignore_mismatched_sizes=True,
                    output_loading_info=True,
                    **_SAFELY,
                )
        except Exception as error:  # each file has its own parser, with errors of its own
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
            if "trust_remote_code" in str(error):
                cause = "It needs code of its own, and nlitune runs none from an encoder's files."
            raise NlituneError(f"Cannot load the encoder in {folder}. {cause}") from error
        lacking = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
        base = f"{self.network.base_model_prefix}."
        if lost := sorted(key for key in lacking if key.startswith(base) and "pooler" not in key):
            raise NlituneError(
                f"The weights in {folder} do not fit its config.json: {lost[0]} and "
                f"{len(lost) - 1} more are missing or of another shape."
            )
        if self.tokenizer.pad_token_id is None:
            raise NlituneError(f"The tokenizer in {folder} has no padding token. Is it an encoder?")
        linear = [name for name, m in self.network.named_modules() if isinstance(m, nn.Linear)]
        # An output layer that came with the encoder goes too: its labels are another task's.
        output = [name for name in linear if not name.startswith(base)][-1]
        self.new_layers = [name for name in linear if f"{name}.weight" in lacking or name == output]
        self._tokens: WeakKeyDictionary[Texts, dict[int, Tokens]] = WeakKeyDictionary()

    @property
    def longest(self) -> int:
        """How many tokens a sequence may have."""
        table = getattr(
            getattr(self.network.base_model, "embeddings", None), "position_embeddings", None
        )
        if isinstance(table, nn.Embedding):
            return table.num_embeddings - first_position(table)
        return getattr(self.network.config, "max_position_embeddings", 512)

    def tokens(self, texts: Texts, max_length: int) -> Tokens:
        """The pairs' tokens. A pair of more than `max_length` loses the end of its longer side."""
        known = self._tokens.setdefault(texts, {})
        if max_length not in known:
            known[max_length] = self._tokenize(texts, max_length)
        return known[max_length]

    def copy(self, frozen: Collection[Tensor]) -> Any:
        """The network for one trial. Its `frozen` weights share their memory with the original."""
        shared = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in frozen}
        return copy.deepcopy(self.network, shared)

    def save(self, network: Any, folder: Path, labels: Sequence[str], max_length: int) -> None:
        """Write a trained copy and the tokenizer, as `transformers.pipeline` loads them."""
        network.config.id2label = dict(enumerate(labels))
        network.config.label2id = {label: index for index, label in enumerate(labels)}
        network.config.problem_type = "single_label_classification"
        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.model_max_length = max_length
        with quietly():
            network.save_pretrained(folder)
            tokenizer.save_pretrained(folder)

    def _tokenize(self, texts: Texts, max_length: int) -> Tokens:
        words, segments, truncated = [], [], []
        for start in range(0, len(texts), TOKENIZED_AT_ONCE):
            end = start + TOKENIZED_AT_ONCE
            # A tokenizer refuses the surrogates that undecodable bytes leave in a string.
            sides = [
                [text.encode(errors="replace").decode() for text in side[start:end]]
                for side in texts.sides
            ]
            # One token too many is enough to tell that a pair will be cut.
            found = self.tokenizer(*sides, truncation=True, max_length=max_length + 1)
            long = [len(ids) > max_length for ids in found["input_ids"]]
            if any(long):
                found = self.tokenizer(*sides, truncation=True, max_length=max_length)
            truncated += long
            words += [np.array(ids, np.int32) for ids in found["input_ids"]]
            segments += [np.array(ids, np.int32) for ids in found.get("token_type_ids", ())]
        return Tokens(
            TokenIds.from_lists(words),
            TokenIds.from_lists(segments) if segments else None,
            np.array(truncated, bool),
        )


@lru_cache(maxsize=2)
def load_once(encoder: Encoder, classes: int) -> Pretrained:
    """An encoder for all the trials of this process."""
    return Pretrained(encoder.folder, classes)


def first_position(table: nn.Embedding) -> int:
    """The row of a sequence's first position. RoBERTa's start after the padding's row."""
    return 0 if table.padding_idx is None else table.padding_idx + 1


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back transformers' progress bars, and its report that the head is new."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
