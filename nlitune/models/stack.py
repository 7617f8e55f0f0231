"""The parts of any Hugging Face classifier: its layers, what lies below them, and its dropout."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

_DEPTHS = ("num_hidden_layers", "decoder_layers", "num_decoder_layers")
# Dropping whole layers (`layerdrop`, `drop_path`) is something else.
_DROPOUT = re.compile(r"dropout|pdrop|(^|_)drop$")


def stacks(network: Any) -> list[list[nn.Module]]:
    """The lists of layers, in the order that they run: an encoder's, then its decoder's."""
    config = network.config.get_text_config()
    depths = {getattr(each, name, None) for each in (network.config, config) for name in _DEPTHS}

    def within(parent: nn.Module) -> Iterator[list[nn.Module]]:
        lists = [m for m in parent.children() if isinstance(m, nn.ModuleList) and len(m) in depths]
        if len(lists) > 1:  # XLM has a list for each part of a layer
            yield [nn.ModuleList(parts) for parts in zip(*lists, strict=False)]
        elif lists:
            yield list(lists[0])
        else:
            for child in parent.children():
                yield from within(child)

    return list(within(network.base_model))


def layers(network: Any) -> list[nn.Module]:
    """From the lowest to the top. None of them, where they share their weights."""
    return [layer for stack in stacks(network) for layer in stack]


def count_frozen(network: Any, trained_layers: int | None) -> int | None:
    if trained_layers is None:
        return None
    if not (count := len(layers(network))):
        raise ValueError("trained_layers needs an encoder whose layers are separate")
    if type(trained_layers) is not int or not 0 <= trained_layers <= count:
        raise ValueError(f"trained_layers must be a whole number from 0 to {count}")
    return count - trained_layers


def trained_parts(network: Any, frozen_layers: int | None) -> list[nn.Module]:
    """The top layers and the head. All of it, for None."""
    if frozen_layers is None:
        return [network]
    return [*layers(network)[frozen_layers:], *head_parts(network)]


def head_parts(network: Any) -> list[nn.Module]:
    """What lies above the layers. A pooler is a part of it."""
    base = network.base_model
    poolers = [module for name, module in base.named_children() if "pooler" in name]
    return [*poolers, *(module for module in network.children() if module is not base)]


def frozen_weights(network: Any, frozen_layers: int | None) -> list[nn.Parameter]:
    """All the others, such as a table of relative positions that every layer reads."""
    trained = {w for part in trained_parts(network, frozen_layers) for w in part.parameters()}
    return [weight for weight in network.base_model.parameters() if weight not in trained]


def set_dropout(parts: Iterable[nn.Module], rate: float) -> bool:
    """Set every rate of dropout within `parts`. Returns whether they have any.

    An architecture keeps one as a layer, as a number in a layer or in the configuration, or as an
    `nn.Identity` where it began at 0.
    """
    found = False
    for module in [module for part in parts for module in part.modules()]:
        if isinstance(module, nn.Dropout):
            module.p, found = rate, True
        for name, child in list(module.named_children()):
            if isinstance(child, nn.Identity) and _DROPOUT.search(name):
                module.add_module(name, nn.Dropout(rate))
                found = True
        for holder in (module, getattr(module, "config", module)):
            for name, value in list(vars(holder).items()):
                if type(value) in (int, float) and _DROPOUT.search(name):
                    setattr(holder, name, float(rate))
                    found = True
    return found
