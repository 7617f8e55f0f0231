"""The head that a trial starts from: a checkpoint's own, under the data's labels, or a new one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nlitune.data.meanings import Groups, match
from nlitune.errors import NlituneError
from nlitune.models.pretrained import Pretrained


def start_head(network: Any, encoder: Pretrained, labels: Sequence[str], head: str | None) -> None:
    """Give a copy of the encoder's network an output for each label. None keeps it if it can."""
    groups = None if head == "new" else match(encoder.labels, labels)
    if head == "keep" and not groups:
        has = f"the labels {', '.join(encoder.labels)}" if encoder.labels else "no trained head"
        raise NlituneError(
            f'head = "keep" needs a checkpoint whose labels give the data\'s by name. This one has '
            f'{has}, and the data has {", ".join(labels)}. Set head = "new", or name the data\'s '
            "classes under [datasets.NAME] labels."
        )
    select_outputs(network, encoder, groups or [[0]] * len(labels))
    for name in () if groups else encoder.new_layers:
        layer = network.get_submodule(name)
        nn.init.normal_(layer.weight, std=getattr(network.config, "initializer_range", 0.02))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


@torch.no_grad()
def select_outputs(network: Any, encoder: Pretrained, groups: Groups) -> None:
    """Leave a copy of the encoder's network one output for each group of its own.

    The logsumexp of n logits is not linear. Their mean plus log(n) is its tangent where they are
    equal, and training goes on from there.
    """

    def means(rows: Tensor) -> Tensor:
        return torch.stack([rows[group].mean(0) for group in groups])

    network.num_labels = network.config.num_labels = len(groups)
    layer = network.get_submodule(encoder.output_layer)
    layer.weight, layer.out_features = nn.Parameter(means(layer.weight)), len(groups)
    if layer.bias is not None:
        sizes = layer.bias.new_tensor([math.log(len(group)) for group in groups])
        layer.bias = nn.Parameter(means(layer.bias) + sizes)
