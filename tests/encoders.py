"""Tiny encoders with random weights, and generated pairs that only the text as written decides."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["cat", "Cat", "dog", "Dog", "sits", "runs", "a", "the", "1", "2", "!", "?"]
UNSEEN = ["owl", "sings"]  # in the vocabulary, and in no training pair
LABELS = ["contradiction", "entailment", "neutral"]
_SIZES = {"num_hidden_layers": 3, "num_attention_heads": 2, "hidden_size": 16}
# As the real checkpoints have them, with windows and buckets that short pairs exceed.
_USUAL = {
    "distilbert": {"hidden_dim": 32},
    "deberta-v2": {
        "relative_attention": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 8,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    "modernbert": {"local_attention": 6, "classifier_pooling": "mean"},
    "qwen2": {"num_key_value_heads": 1},
    "xlm": {"pad_index": 1},
    "bart": {"decoder_layers": 3, "decoder_attention_heads": 2}
    | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32},
    "t5": {"num_decoder_layers": 3, "d_kv": 8, "d_ff": 32}
    | {"eos_token_id": 2, "decoder_start_token_id": 1},
}


def write_encoder(folder, architecture="bert", seed=0, labels=(), noise=0.05, **settings):
    """Save a base model, or a classifier if there are `labels`, and its tokenizer."""
    ids = {word: n for n, word in enumerate(["[CLS]", "[PAD]", "[SEP]", "[UNK]", *WORDS, *UNSEEN])}
    backend = Tokenizer(models.WordLevel(ids, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 0), ("[SEP]", 2)],
    )
    segments = ["token_type_ids"] * (architecture in ("bert", "electra"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        unk_token="[UNK]",
        model_input_names=["input_ids", *segments, "attention_mask"],
    ).save_pretrained(folder)
    sizes = _SIZES | {"intermediate_size": 32, "pad_token_id": 1} | _USUAL.get(architecture, {})
    sizes |= {"vocab_size": len(ids), "max_position_embeddings": 40, "initializer_range": 0.2}
    config = transformers.AutoConfig.for_model(
        architecture,
        **({"id2label": dict(enumerate(labels))} if labels else {}),
        **(sizes | settings),
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
        model = kind.from_config(config)
        for weight in model.parameters():  # or every bias would be 0, and every norm's gain 1
            weight += noise * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def write_project(folder, architecture="bert", pairs=96, **settings):
    """A dataset `signs`, whose label is the hypothesis's last signs, and an encoder `small`."""
    generator = np.random.default_rng(0)
    for split, size in {"train": pairs, "dev": 30, "test": 30}.items():
        words = WORDS[:8] + UNSEEN * (split != "train")
        lines = ["premise,hypothesis,label"]
        for number in range(size):
            premise, hypothesis = (
                " ".join(generator.choice(words, generator.integers(2, most))) for most in (14, 5)
            )
            sign = " " + "12!"[number % 3]
            lines.append(f"{premise},{hypothesis}{sign * 4},{LABELS[number % 3]}")
        (folder / f"{split}.csv").write_text("\n".join(lines))
    write_encoder(folder / "small", architecture, **settings)
    (folder / "nlitune.toml").write_text(
        """
[datasets.signs]
language = "en"
train = "train.csv"
dev = "dev.csv"
test = "test.csv"

[embeddings.small]
encoder = "small"

[spaces.two]
learning_rate = [1e-4, 5e-3]
batch_size = 8
"""
    )
    return folder
