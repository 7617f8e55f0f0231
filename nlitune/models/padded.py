"""Any architecture through its own `forward`, on padded batches.

To start above the frozen layers, `forward` still runs from its beginning, so that it makes its
masks and positions. The lower layers hand back what is known in place of computing it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nlitune.data.frozen import Known, Outputs, Rows
from nlitune.models.stack import stacks
from nlitune.models.tokenizing import Tokens


class _ReachedError(Exception):
    """Ends a forward pass at the layer that was asked for."""


class Padded:
    def __init__(self, padding_id: int) -> None:
        self.padding_id = padding_id
        self._tuple_size = 0  # of what a layer returns, or 0 for a bare tensor

    def logits(self, network: Any, tokens: Tokens, rows: Rows, known: Known | None) -> Tensor:
        if not network.config.is_encoder_decoder:
            return self._logits(network, tokens, rows, known)
        # BART and T5 refuse a batch whose pairs differ in their count of `</s>`, as text can.
        ends = (tokens.words.padded(rows)[0] == network.config.eos_token_id) & _real(tokens, rows)
        parts = [np.flatnonzero(ends.sum(1) == count) for count in np.unique(ends.sum(1))]
        logits = torch.cat([self._logits(network, tokens, rows[part], known) for part in parts])
        return logits[np.argsort(np.concatenate(parts))]

    def _logits(self, network: Any, tokens: Tokens, rows: Rows, known: Known | None) -> Tensor:
        ids, real = tokens.words.padded(rows)[0], _real(tokens, rows)
        ids[~real] = self.padding_id
        inputs = {"input_ids": ids, "attention_mask": real.astype(np.int64)}
        if tokens.segments:
            inputs["token_type_ids"] = tokens.segments.padded(rows)[0]
        device = network.device
        with ExitStack() as stack:
            if known:
                outputs = known.read(rows)
                hidden = np.zeros((*real.shape, outputs.shape[1]), np.float32)
                hidden[real] = outputs
                lower = stacks(network)[0][: known.depth]
                stack.enter_context(self._giving(lower, _upload(hidden, device)))
            return network(**{k: _upload(v, device) for k, v in inputs.items()}).logits

    def lower(
        self, network: Any, tokens: Tokens, rows: Rows, depth: int, known: Known | None
    ) -> Outputs:
        found = []

        def stop(_layer: nn.Module, _inputs: Any, output: Any) -> None:
            is_bare = isinstance(output, Tensor)
            self._tuple_size = 0 if is_bare else len(output)
            found.append(output if is_bare else output[0])
            raise _ReachedError

        with stacks(network)[0][depth - 1].register_forward_hook(stop), suppress(_ReachedError):
            self._logits(network, tokens, rows, known)
        return found[0].float().cpu().numpy()[_real(tokens, rows)]

    def depth_to_keep(self, network: Any, tokens: Tokens, frozen_layers: int) -> int:
        """How many of the frozen layers a pass can start above. The network must be in `eval`.

        Some layers hand on more than their output, as T5's do, or read the padding. Two pairs of
        different lengths tell.
        """
        depth = min(frozen_layers, len(stacks(network)[0]))
        lengths = tokens.words.lengths
        rows = np.array([lengths.argmin(), np.abs(lengths - lengths.min() - 8).argmin()])
        with torch.autocast(network.device.type, enabled=False):
            expected = self._logits(network, tokens, rows, None)
            try:
                outputs = self.lower(network, tokens, rows, depth, None)
                found = self._logits(network, tokens, rows, Known(depth, lambda _: outputs))
            except (LookupError, TypeError, ValueError, AttributeError, RuntimeError):
                return 0
        is_as_wide = outputs.shape[1:] == (network.config.get_text_config().hidden_size,)
        return depth if is_as_wide and torch.allclose(found, expected, atol=1e-5) else 0

    @contextmanager
    def _giving(self, layers: Sequence[nn.Module], hidden: Tensor) -> Iterator[None]:
        output = (hidden, *[None] * (self._tuple_size - 1)) if self._tuple_size else hidden
        for layer in layers:
            layer.forward = lambda *_, **__: output
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward


def _real(tokens: Tokens, rows: Rows) -> NDArray[np.bool_]:
    """Where a padded batch has tokens: (rows, longest)."""
    lengths = tokens.words.offsets[rows + 1] - tokens.words.offsets[rows]
    return np.arange(lengths.max()) < lengths[:, None]


def _upload(array: NDArray[Any], device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)
