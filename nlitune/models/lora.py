"""Low-rank adapters (Hu et al. 2021), by PEFT. It takes seconds to import, so it waits for use."""

from typing import Any

from torch import nn

from nlitune.errors import NlituneError
from nlitune.models import stack


def add_adapters(network: Any, frozen_layers: int | None, rank: int) -> None:
    """In the layers that would train, train only an adapter on each matrix. The head trains."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D  # GPT-2's linear layer, with transposed weights

    head = nn.ModuleList(stack.head_parts(network))
    trained = nn.ModuleList(stack.trained_parts(network, frozen_layers))
    in_layers = {*trained.modules()} - {*head.modules()}
    targets = {
        name: module
        for name, module in network.named_modules()
        if module in in_layers and isinstance(module, nn.Linear | Conv1D)
    }
    if not targets:
        raise NlituneError("lora_rank has no effect where only the head trains. Leave it out.")
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
    )
    inject_adapter_in_model(config, network)
    head.requires_grad_()


def merge_adapters(network: Any) -> None:
    """Add any adapters into their matrices, which leaves the plain architecture."""
    if not hasattr(network, "peft_config"):
        return
    from peft.tuners.lora import LoraLayer

    for name, module in list(network.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            network.set_submodule(name, module.get_base_layer())
    del network.peft_config
