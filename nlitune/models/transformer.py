"""A pretrained transformer as a cross-encoder: it reads both sentences as one sequence."""

import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from nlitune.data.encoded import Texts
from nlitune.models.checks import check_choice, check_counts, check_rates, check_switches
from nlitune.models.contract import Network
from nlitune.models.heads import HEADS, start_head
from nlitune.models.packed import Batch, embed, layout_of, run_last_layer, run_layer
from nlitune.models.pretrained import Pretrained
from nlitune.models.tokenizing import Tokens

SHORTEST = 8
FROZEN_BYTES = 2**30
"""How much memory a process gives to the outputs of frozen layers."""
FROZEN_BATCH = 32


class FrozenOutputs:
    """The frozen layers' outputs for whole splits. The least recently used make room."""

    def __init__(self) -> None:
        self._held: dict[tuple[weakref.ref[Tokens], Hashable], Tensor] = {}

    def get(
        self, tokens: Tokens, how: Hashable, size: int, compute: Callable[[], Tensor]
    ) -> Tensor | None:
        """None if `size` bytes are too many.

        That depends on the split alone, so a trial's rounding never depends on other trials.
        """
        if size > FROZEN_BYTES / 2:
            return None
        key = (weakref.ref(tokens), how)
        if (outputs := self._held.pop(key, None)) is None:
            while size + sum(each.nbytes for each in self._held.values()) > FROZEN_BYTES:
                del self._held[next(iter(self._held))]
            outputs = compute()
            weakref.finalize(tokens, self._held.pop, key, None)
        self._held[key] = outputs
        return outputs


_frozen_outputs = FrozenOutputs()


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

    With `trained_layers`, only so many top layers and the head train. What lies below them runs
    without dropout. The `state_dict` holds only the weights that train.
    """

    def __init__(
        self,
        *,
        encoder: Pretrained,
        head: str | None = None,
        dropout: float | None = None,
        max_length: int | None = None,
        trained_layers: int | None = None,
        packed: bool = True,
    ) -> None:
        super().__init__()
        if head is not None:
            check_choice("head", head, HEADS)
        self.encoder, self.head = encoder, head
        self.output_layer = f"network.{encoder.output_layer}"  # the name of its last `nn.Linear`
        self.max_length = encoder.longest if max_length is None else max_length
        check_counts(max_length=self.max_length)
        check_switches(packed=packed)
        if not SHORTEST <= self.max_length <= encoder.longest:
            raise ValueError(f"max_length must be from {SHORTEST} to {encoder.longest}")
        layout = layout_of(encoder.network.config)
        self.layout, self.is_known = layout if packed else None, layout is not None
        self.frozen_layers = _count_frozen(encoder.network, trained_layers)
        frozen = [w for m in _below(encoder.network, self.frozen_layers) for w in m.parameters()]
        # The word embeddings are large, and wait for `start_training` to say which rows train.
        self.network = encoder.copy([*frozen, encoder.network.get_input_embeddings().weight])
        if dropout is not None:
            check_rates(dropout=dropout)
            for module in self.network.modules():
                if isinstance(module, nn.Dropout):
                    module.p = dropout

    def start_training(
        self, train: Texts, labels: Sequence[str], *, train_embeddings: bool, all_rows: bool
    ) -> None:
        """Fit the head to the labels. The word embeddings train if the layers above them do."""
        start_head(self.network, self.encoder, labels, self.head)
        if not train_embeddings or self.frozen_layers is not None:
            return
        table = self.network.get_input_embeddings().weight
        if self.is_known and not all_rows:
            seen = torch.from_numpy(np.unique(self.tokens(train).words.ids)).long()
            self.network.set_input_embeddings(SeenRows(table.data, seen))
        else:
            table.data = table.data.clone()
            table.requires_grad_()

    def tokens(self, pairs: Texts) -> Tokens:
        return self.encoder.tokens(pairs, self.max_length)

    def lengths(self, pairs: Texts) -> NDArray[np.int64]:
        return self.tokens(pairs).words.lengths

    def score(self, pairs: Texts, rows: NDArray[np.int64]) -> Tensor:
        return self(self.tokens(pairs), rows).float().log_softmax(-1)

    def forward(self, tokens: Tokens, rows: NDArray[np.int64]) -> Tensor:
        if self.layout is None:
            return self._padded(tokens, rows)
        batch = Batch(tokens, rows, self.network.device)
        layers = [self.layout.layer(module) for module in _layers(self.network)]
        heads = self.network.config.num_attention_heads
        depth = min(self.frozen_layers or 0, len(layers) - 1)
        if depth and (known := self._frozen_outputs(tokens, depth)) is not None:
            hidden = known.index_select(0, batch.tensor(batch.source))
        else:
            hidden = self._lower(tokens, batch, depth)
        for layer in layers[depth:-1]:
            hidden = run_layer(layer, hidden, batch, heads)
        first = run_last_layer(layers[-1], hidden, batch, heads)
        return self.layout.head(self.network, first)[batch.unsorted]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in _below(self.network, self.frozen_layers):
            module.eval()
        return self

    def state_dict(self, **options: Any) -> dict[str, Any]:  # type: ignore[override]
        frozen = self._frozen()
        return {k: v for k, v in super().state_dict(**options).items() if k not in frozen}

    def load_state_dict(self, state_dict: Mapping[str, Any], **options: Any) -> Any:  # type: ignore[override]
        return super().load_state_dict({**self._frozen(), **state_dict}, **options)

    def standalone(self) -> Any:
        """The plain Hugging Face model with these weights. This module is spent afterwards."""
        if isinstance(words := self.network.get_input_embeddings(), SeenRows):
            self.network.set_input_embeddings(nn.Embedding.from_pretrained(words.whole()))
        return self.network

    def _frozen(self) -> dict[str, Tensor]:
        weights = self.named_parameters(remove_duplicate=False)
        return {name: weight for name, weight in weights if not weight.requires_grad}

    def _padded(self, tokens: Tokens, rows: NDArray[np.int64]) -> Tensor:
        ids, lengths = tokens.words.padded(rows)
        real = np.arange(ids.shape[1]) < lengths[:, None]
        ids[~real] = self.encoder.tokenizer.pad_token_id
        inputs = {"input_ids": ids, "attention_mask": real.astype(np.int64)}
        if tokens.segments:
            inputs["token_type_ids"] = tokens.segments.padded(rows)[0]
        device = self.network.device
        return self.network(**{k: torch.from_numpy(v).to(device) for k, v in inputs.items()}).logits

    def _lower(self, tokens: Tokens, batch: Batch, depth: int) -> Tensor:
        """The output of the first `depth` layers."""
        assert self.layout
        hidden = embed(self.network.base_model.embeddings, tokens, batch)
        heads = self.network.config.num_attention_heads
        for module in _layers(self.network)[:depth]:
            hidden = run_layer(self.layout.layer(module), hidden, batch, heads)
        return hidden

    def _frozen_outputs(self, tokens: Tokens, depth: int) -> Tensor | None:
        """`_lower` for a whole split, computed once for all trials. None if it is too large."""
        device, shape = (
            self.network.device,
            (len(tokens.words.ids), self.network.config.hidden_size),
        )

        @torch.no_grad()
        def compute() -> Tensor:
            outputs = torch.empty(shape, device=device)
            by_length = np.argsort(tokens.words.lengths, kind="stable")
            for rows in np.split(by_length, range(FROZEN_BATCH, len(by_length), FROZEN_BATCH)):
                batch = Batch(tokens, rows, device)
                lower = self._lower(tokens, batch, depth)
                outputs[batch.tensor(batch.source[: batch.size])] = lower[: batch.size]
            return outputs

        rounding = (torch.is_autocast_enabled(device.type), torch.backends.cuda.matmul.allow_tf32)
        return _frozen_outputs.get(tokens, (depth, device, rounding), 4 * math.prod(shape), compute)


def _layers(network: Any) -> nn.ModuleList:
    """An encoder's stack of layers, or an empty one where they are not a plain list."""
    count = getattr(network.config, "num_hidden_layers", None)
    stacks = (m for m in network.base_model.modules() if isinstance(m, nn.ModuleList))
    return next((stack for stack in stacks if len(stack) == count), nn.ModuleList())


def _count_frozen(network: Any, trained_layers: int | None) -> int | None:
    if trained_layers is None:
        return None
    if not (layers := len(_layers(network))):
        raise ValueError("trained_layers needs an encoder whose layers are separate")
    if type(trained_layers) is not int or not 0 <= trained_layers <= layers:
        raise ValueError(f"trained_layers must be a whole number from 0 to {layers}")
    return layers - trained_layers


def _below(network: Any, frozen_layers: int | None) -> list[nn.Module]:
    """The embeddings and the lowest `frozen_layers` layers. Nothing, for None."""
    if frozen_layers is None:
        return []
    stack = _layers(network)
    before = takewhile(lambda module: module is not stack, network.base_model.modules())
    return [*(m for m in before if stack not in m.modules()), *stack[:frozen_layers]]
