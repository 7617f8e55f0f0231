"""A pretrained transformer as a cross-encoder: it reads both sentences as one sequence."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nlitune.data.cache import digest
from nlitune.data.encoded import Texts
from nlitune.data.frozen import FrozenOutputs, Known, Outputs, Rows
from nlitune.errors import NlituneError
from nlitune.models import stack
from nlitune.models.checks import check_counts, check_rates, check_switches
from nlitune.models.contract import Network
from nlitune.models.heads import start_head
from nlitune.models.layouts import layout_of
from nlitune.models.lora import add_adapters, merge_adapters
from nlitune.models.packed import Packed
from nlitune.models.padded import Padded
from nlitune.models.pretrained import Pretrained
from nlitune.models.tokenizing import Tokens
from nlitune.specs.protocols import TrainingKeys

logger = logging.getLogger(__name__)

SHORTEST = 8


class FrozenCache(NamedTuple):
    """Where a trial keeps its frozen layers' outputs, and what they depend on."""

    root: Path
    revision: str  # the encoder's
    precision: str


class SeenRows(nn.Module):
    """Word embeddings of which only the rows that training sees are weights.

    AdamW does nothing to the other rows but decay them, all by the same factor. `decay` is that
    factor: a weight whose gradient is always zero, so that the optimiser keeps it up to date.
    """

    table: Tensor
    slots: Tensor

    def __init__(self, table: Tensor, seen: Tensor) -> None:
        super().__init__()
        self.rows = nn.Parameter(table[seen])
        self.decay = nn.Parameter(torch.ones(1, 1))
        slots = torch.full((len(table),), -1).index_put((seen,), torch.arange(len(seen)))
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("slots", slots, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        unseen = functional.embedding(ids, self.table) * (self.decay.detach() + 0 * self.decay)
        seen = functional.embedding(slots.clamp(min=0), self.rows)
        return torch.where(slots[..., None] >= 0, seen, unseen)

    @torch.no_grad()
    def whole(self) -> Tensor:
        table = self.table * self.decay
        table[self.slots >= 0] = self.rows
        return table


class Transformer(Network):
    """An encoder with its usual head for sequence classification.

    With `trained_layers`, only so many top layers and the head train. All else runs without
    dropout, and only once if there is a `cache`. The `state_dict` holds only what trains.
    """

    def __init__(
        self,
        *,
        encoder: Pretrained,
        dropout: float | None = None,
        max_length: int | None = None,
        trained_layers: int | None = None,
        packed: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.output_layer = f"network.{encoder.output_layer}"  # the name of its last `nn.Linear`
        self.max_length = encoder.longest if max_length is None else max_length
        check_counts(max_length=self.max_length)
        check_switches(packed=packed)
        if not SHORTEST <= self.max_length <= encoder.longest:
            raise ValueError(f"max_length must be from {SHORTEST} to {encoder.longest}")
        layout = layout_of(encoder.network.config)
        self.is_known, self.packed = layout is not None, packed
        self.path = Packed(layout) if layout and packed else Padded(encoder.tokenizer.pad_token_id)
        self.frozen_layers = stack.count_frozen(encoder.network, trained_layers)
        frozen = stack.frozen_weights(encoder.network, self.frozen_layers)
        # The word embeddings are large, and wait for `start_training` to say which rows train.
        self.network = encoder.copy([*frozen, encoder.network.get_input_embeddings().weight])
        self.ignores_dropout = False
        if dropout is not None:
            check_rates(dropout=dropout)
            parts = stack.trained_parts(self.network, self.frozen_layers)
            self.ignores_dropout = not stack.set_dropout(parts, dropout) and dropout > 0
        self.cache: FrozenCache | None = None
        self._kept: dict[tuple[Tokens, bool], FrozenOutputs | None] = {}

    def start_training(self, train: Texts, labels: Sequence[str], keys: TrainingKeys) -> None:
        """Fit the head to the labels. The word embeddings train if the layers above them do."""
        if self.ignores_dropout:
            raise NlituneError(
                f"dropout has no effect here: what trains of this {self.network.config.model_type} "
                "has none. Leave it out, or raise trained_layers."
            )
        start_head(self.network, self.encoder, labels, keys.head)
        if keys.lora_rank:
            add_adapters(self.network, self.frozen_layers, keys.lora_rank)
        if keys.lora_rank or not keys.train_embeddings or self.frozen_layers is not None:
            return
        table = self.network.get_input_embeddings().weight
        if self.is_known and not keys.l2:  # through which every row has a gradient
            seen = torch.from_numpy(np.unique(self.tokens(train).words.ids)).long()
            self.network.set_input_embeddings(SeenRows(table.data, seen))
        else:
            table.data = table.data.clone()
            table.requires_grad_()

    def rate_shares(self, decay: float) -> dict[Tensor, float]:
        """Each weight's share of the learning rate: 1 in the head, times `decay` for each layer."""
        layers = stack.layers(self.network)
        if not layers[self.frozen_layers or 0 :]:
            raise NlituneError(
                "layer_decay has no effect here: it needs an encoder whose layers are separate, "
                "and at least one of them to train. Leave it out."
            )
        levels = [nn.ModuleList(stack.head_parts(self.network)), *reversed(layers)]
        shares: dict[Tensor, float] = dict.fromkeys(self.parameters(), decay ** len(levels))
        for depth, level in enumerate(levels):
            shares |= dict.fromkeys(level.parameters(), decay**depth)
        return shares

    def tokens(self, pairs: Texts) -> Tokens:
        return self.encoder.tokens(pairs, self.max_length)

    def lengths(self, pairs: Texts) -> NDArray[np.int64]:
        return self.tokens(pairs).words.lengths

    def prepare(self, pairs: Texts, poll: Callable[[], None]) -> None:
        """Have the frozen layers' outputs for these pairs in the cache."""
        tokens = self.tokens(pairs)
        if self.cache and (key := (tokens, self._is_autocast)) not in self._kept:
            entry = self._entry(self.cache, tokens)
            is_kept = entry and entry.fill(partial(self._lower, tokens), poll)
            self._kept[key] = entry if is_kept else None

    def score(self, pairs: Texts, rows: NDArray[np.int64]) -> Tensor:
        return self(self.tokens(pairs), rows).float().log_softmax(-1)

    def forward(self, tokens: Tokens, rows: NDArray[np.int64]) -> Tensor:
        entry = self._kept.get((tokens, self._is_autocast))
        known = entry.known(partial(self._lower, tokens)) if entry else None
        return self.path.logits(self.network, tokens, rows, known)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.base_model.eval()
        for part in stack.trained_parts(self.network, self.frozen_layers):
            part.train(mode)
        return self

    def state_dict(self, **options: Any) -> dict[str, Any]:  # type: ignore[override]
        frozen = self._frozen()
        return {k: v for k, v in super().state_dict(**options).items() if k not in frozen}

    def load_state_dict(self, state_dict: Mapping[str, Any], **options: Any) -> Any:  # type: ignore[override]
        """The checkpoint decides: a weight that it holds trains, and is this trial's own."""
        words = self.network.get_input_embeddings()
        name = next(name for name, module in self.named_modules() if module is words)
        if f"{name}.weight" in state_dict:
            self._join_rows()
        for name, weight in self._frozen().items():
            if name in state_dict:
                weight.data = weight.data.clone()
                weight.requires_grad_()
        return super().load_state_dict({**self._frozen(), **state_dict}, **options)

    def standalone(self) -> Any:
        """The plain Hugging Face model with these weights. This module is spent afterwards."""
        self._join_rows()
        merge_adapters(self.network)
        return self.network

    def _join_rows(self) -> None:
        if isinstance(words := self.network.get_input_embeddings(), SeenRows):
            self.network.set_input_embeddings(nn.Embedding.from_pretrained(words.whole()))

    def _frozen(self) -> dict[str, Tensor]:
        weights = self.named_parameters(remove_duplicate=False)
        return {name: weight for name, weight in weights if not weight.requires_grad}

    @property
    def _is_autocast(self) -> bool:
        return torch.is_autocast_enabled(self.network.device.type)

    @torch.no_grad()
    def _lower(self, tokens: Tokens, rows: Rows, depth: int, known: Known | None) -> Outputs:
        return self.path.lower(self.network, tokens, rows, depth, known)

    def _entry(self, kept_in: FrozenCache, tokens: Tokens) -> FrozenOutputs | None:
        """Where these tokens' outputs belong, if there are any to keep."""
        network, frozen_layers = self.network, self.frozen_layers
        if not (self.packed and frozen_layers):
            return None
        if any(weight.requires_grad for weight in stack.frozen_weights(network, frozen_layers)):
            return None
        was_training = self.training
        with torch.no_grad():
            depth = self.path.depth_to_keep(self.eval().network, tokens, frozen_layers)
        self.train(was_training)
        if not depth:
            if isinstance(self.path, Padded):
                _warn_of_no_cache(network.config.model_type)
            return None
        key = digest(
            *(kept_in.revision, kept_in.precision, self._is_autocast),
            *(tokens.words.ids, tokens.words.offsets, tokens.segments and tokens.segments.ids),
            _arithmetic(network.device),
        )
        width = network.config.get_text_config().hidden_size
        return FrozenOutputs(kept_in.root, key, depth, tokens.words.lengths, width)


def _arithmetic(device: torch.device) -> list[object]:
    """What else decides how an output is rounded."""
    versions = [*map(version, ("nlitune", "torch", "transformers"))]
    if device.type == "cuda":
        return [versions, torch.cuda.get_device_name(device)]
    return [versions, device.type, get_host_cpu_name(), torch.get_num_threads()]


@cache
def _warn_of_no_cache(architecture: str) -> None:
    logger.warning(
        "The frozen layers of this %s are computed at every step, which is slower: its forward "
        "pass cannot start from their output alone.",
        architecture,
    )
