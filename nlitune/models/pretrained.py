"""A Hugging Face encoder in memory, and what the trials that start from it can share."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from nlitune.data.encoded import Texts
from nlitune.data.encoders import Encoder
from nlitune.errors import NlituneError
from nlitune.models.hub_files import read_classifier, read_labels
from nlitune.models.padding import agree_on_padding
from nlitune.models.tokenizing import Tokens, tokenize


class Pretrained:
    """An encoder with a classification head, and its tokenizer. No trial changes it."""

    def __init__(self, folder: Path) -> None:
        with quietly(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for whatever the file lacks
            self.tokenizer, self.network, lacking = read_classifier(folder)
            agree_on_padding(self.network, self.tokenizer)
        base = f"{self.network.base_model_prefix}."
        if lost := sorted(key for key in lacking if key.startswith(base) and "pooler" not in key):
            raise NlituneError(
                f"The weights in {folder} do not fit its config.json: {lost[0]} and "
                f"{len(lost) - 1} more are missing or of another shape."
            )
        linear = [name for name, m in self.network.named_modules() if isinstance(m, nn.Linear)]
        self.output_layer = [name for name in linear if not name.startswith(base)][-1]
        # What a new head draws afresh.
        self.new_layers = [n for n in linear if f"{n}.weight" in lacking or n == self.output_layer]
        self.labels = () if lacking else read_labels(folder)  # none without a trained head
        self._tokens: WeakKeyDictionary[Texts, dict[int, Tokens]] = WeakKeyDictionary()

    @property
    def longest(self) -> int:
        """How many tokens a sequence may have."""
        table = getattr(
            getattr(self.network.base_model, "embeddings", None), "position_embeddings", None
        )
        if isinstance(table, nn.Embedding):
            return table.num_embeddings - first_position(table)
        positions = getattr(self.network.config, "max_position_embeddings", None) or 0
        return positions if positions > 0 else 512  # relative positions set no limit

    def tokens(self, texts: Texts, max_length: int) -> Tokens:
        """The pairs' tokens. A pair of more than `max_length` loses the end of its longer side."""
        known = self._tokens.setdefault(texts, {})
        if max_length not in known:
            known[max_length] = tokenize(self.tokenizer, texts, max_length)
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


@lru_cache(maxsize=2)
def load_once(encoder: Encoder) -> Pretrained:
    """An encoder for all the trials of this process."""
    return Pretrained(encoder.folder)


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
