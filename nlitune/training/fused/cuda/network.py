"""The forward and backward pass of stacked trials over one batch.

No operation here reads a value back from the device, or adds in an order that varies by run.
"""

import torch
from torch import Tensor
from torch.nn import functional

from nlitune.data.encoded import BLANK
from nlitune.models.lstm import KERNEL
from nlitune.training.engine import Weights
from nlitune.training.fused.architectures import AFTER, BEFORE, CONVOLUTION, HEAD, Architecture
from nlitune.training.fused.cuda import recurrence
from nlitune.training.fused.cuda.resident import Padded


class Pass:
    """A forward pass, which keeps what its backward pass needs."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        vectors: Tensor,
        batch: list[Padded],
        scale: Tensor | float = 1.0,
    ) -> None:
        """`scale` is the dropout mask: (trials, pairs, features)."""
        self._architecture, self._weights, self._scale = architecture, weights, scale
        self._inputs: dict[str, Tensor] = {}
        self._traces: dict[str, recurrence.Trace] = {}
        trials, _, features = weights[f"{HEAD}.weight"].shape
        state = None
        for lstm, padded in zip(architecture.lstms, batch, strict=True):
            ids = padded.ids
            if architecture.convolves:
                ids = functional.pad(ids, (0, 0, BEFORE, AFTER), value=BLANK)
            inputs = functional.embedding(ids, vectors)
            if architecture.convolves:
                windows = inputs.unfold(0, KERNEL, 1).reshape(1, padded.ids.numel(), -1)
                inputs = self._linear(CONVOLUTION, windows.expand(trials, -1, -1))
            else:
                inputs = inputs.flatten(0, 1).expand(trials, -1, -1)
            projected = self._linear(lstm, inputs, "_ih_l0").add_(weights[f"{lstm}.bias_hh_l0"])
            self._traces[lstm] = recurrence.forward(
                projected.unflatten(1, padded.ids.shape),
                weights[f"{lstm}.weight_hh_l0"],
                padded.lengths,
                state,
            )
            state = self._traces[lstm].final()
        assert state is not None
        logits = self._linear(HEAD, state[0].reshape(trials, -1, features) * scale)
        self.scores = logits.log_softmax(-1)  # (trials, pairs, classes)

    def backward(self, d_logits: Tensor, gradients: Weights) -> None:
        """Set every gradient from that of the logits."""
        weights, lstms = self._weights, self._architecture.lstms
        self._linear_backward(HEAD, d_logits, gradients)
        d_features = (d_logits @ weights[f"{HEAD}.weight"]) * self._scale
        d_hidden = d_features.view(len(d_logits), -1, self._traces[lstms[0]].hidden.shape[3])
        d_state = d_hidden, torch.zeros_like(d_hidden)
        for lstm in reversed(lstms):
            trace = self._traces[lstm]
            d_gates, d_state = recurrence.backward(trace, weights[f"{lstm}.weight_hh_l0"], d_state)
            d_gates = d_gates.flatten(1, 2)
            self._linear_backward(lstm, d_gates, gradients, "_ih_l0")
            gradients[f"{lstm}.bias_hh_l0"].copy_(gradients[f"{lstm}.bias_ih_l0"])
            gradients[f"{lstm}.weight_hh_l0"].copy_(d_gates.mT @ trace.hidden[:, :-1].flatten(1, 2))
            if self._architecture.convolves:
                d_inputs = d_gates @ weights[f"{lstm}.weight_ih_l0"]
                self._linear_backward(CONVOLUTION, d_inputs, gradients)

    def _linear(self, layer: str, inputs: Tensor, suffix: str = "") -> Tensor:
        self._inputs[layer] = inputs
        weight, bias = (self._weights[f"{layer}.{kind}{suffix}"] for kind in ("weight", "bias"))
        return torch.baddbmm(bias, inputs, weight.mT)

    def _linear_backward(
        self, layer: str, d_outputs: Tensor, gradients: Weights, suffix: str = ""
    ) -> None:
        gradients[f"{layer}.weight{suffix}"].copy_(torch.bmm(d_outputs.mT, self._inputs[layer]))
        gradients[f"{layer}.bias{suffix}"].copy_(d_outputs.sum(1, keepdim=True))
