"""A padding token on which a model and its tokenizer agree."""

from typing import Any

ADDED_TOKEN = "[PAD]"


def agree_on_padding(network: Any, tokenizer: Any) -> None:
    """Make a pair's scores the same in any batch, here and in `transformers.pipeline`.

    A decoder's head reads the last token that is not its configuration's padding. Many decoders
    come with no padding token, with two different ones, or with padding on the left, which moves
    the positions.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if tokenizer.pad_token_id is None:
        tokenizer.add_special_tokens({"pad_token": tokenizer.eos_token or ADDED_TOKEN})
    if tokenizer.pad_token_id >= network.get_input_embeddings().weight.shape[0]:
        network.resize_token_embeddings(tokenizer.pad_token_id + 1, mean_resizing=False)
    tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"
    # An encoder may count its positions from its own padding's id, which must stay.
    if network.config.model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        for config in (network.config, network.config.get_text_config()):
            config.pad_token_id, config.use_cache = tokenizer.pad_token_id, False
