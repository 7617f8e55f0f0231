"""The architectures that take the fast path, each as a description of its layer and its head."""

from typing import Any

from torch import Tensor

from nlitune.models.dropout import drop, rate_of
from nlitune.models.packed import Layer, Layout
from nlitune.models.packing import Batch
from nlitune.models.positions import Relative, Rotary
from nlitune.models.pretrained import first_position
from nlitune.models.products import Affine
from nlitune.models.tokenizing import Tokens


def _bert_embed(base: Any, tokens: Tokens, batch: Batch) -> Tensor:
    embeddings = base.embeddings
    hidden = embeddings.word_embeddings(batch.tensor(tokens.words.ids[batch.source]))
    if table := getattr(embeddings, "token_type_embeddings", None):
        segments = tokens.segments.ids[batch.source] if tokens.segments else 0 * batch.positions
        hidden = hidden + table(batch.tensor(segments))
    if table := embeddings.position_embeddings:
        hidden = hidden + table(batch.tensor(batch.positions + first_position(table)))
    return drop(embeddings.LayerNorm(hidden), rate_of(embeddings.dropout))


def _bert_layer(base: Any, index: int, _batch: Batch, suffix: str = "") -> Layer:
    layer = base.encoder.layer[index]
    attention, attended = layer.attention.self, layer.attention.output
    return Layer(
        heads=base.config.num_attention_heads,
        projections=tuple(
            Affine.of(getattr(attention, name + suffix)) for name in ("query", "key", "value")
        ),
        weights_dropout=rate_of(attention.dropout),
        attended=Affine.of(attended.dense),
        attended_dropout=rate_of(attended.dropout),
        attention_norm=attended.LayerNorm,
        expand=Affine.of(layer.intermediate.dense),
        activation=layer.intermediate.intermediate_act_fn,
        contract=Affine.of(layer.output.dense),
        output_dropout=rate_of(layer.output.dropout),
        output_norm=layer.output.LayerNorm,
    )


def _distilbert_layer(base: Any, index: int, _batch: Batch) -> Layer:
    layer = base.transformer.layer[index]
    attention = layer.attention
    return Layer(
        heads=base.config.num_attention_heads,
        projections=tuple(map(Affine.of, (attention.q_lin, attention.k_lin, attention.v_lin))),
        weights_dropout=rate_of(attention.dropout),
        attended=Affine.of(attention.out_lin),
        attended_dropout=0.0,
        attention_norm=layer.sa_layer_norm,
        expand=Affine.of(layer.ffn.lin1),
        activation=layer.ffn.activation,
        contract=Affine.of(layer.ffn.lin2),
        output_dropout=rate_of(layer.ffn.dropout),
        output_norm=layer.output_layer_norm,
    )


def _deberta_layer(base: Any, index: int, batch: Batch) -> Layer:
    layer = _bert_layer(base, index, batch, "_proj")
    attention, (query, key, _) = base.encoder.layer[index].attention.self, layer.projections
    return layer._replace(positions=Relative(base.encoder, attention, query, key, batch))


def _is_usual_deberta(config: Any) -> bool:
    width = config.hidden_size
    head_width = width // config.num_attention_heads
    return (
        config.relative_attention
        and {*(config.pos_att_type or ())} == {"c2p", "p2c"}
        and not getattr(config, "conv_kernel_size", 0)
        and getattr(config, "embedding_size", width) == width
        and getattr(config, "attention_head_size", head_width) == head_width
    )


def _modernbert_embed(base: Any, tokens: Tokens, batch: Batch) -> Tensor:
    return base.embeddings(batch.tensor(tokens.words.ids[batch.source]))


def _modernbert_layer(base: Any, index: int, batch: Batch) -> Layer:
    config, layer = base.config, base.layers[index]
    attention, mlp, kind = layer.attn, layer.mlp, config.layer_types[index]
    cos, sin = base.rotary_emb(base.final_norm.weight, batch.tensor(batch.positions[None]), kind)
    window = config.local_attention // 2 if kind == "sliding_attention" else None

    def gated(expanded: Tensor) -> Tensor:
        inputs, gate = expanded.chunk(2, -1)
        return drop(mlp.act(inputs) * gate, rate_of(mlp.drop))

    return Layer(
        heads=config.num_attention_heads,
        projections=(Affine.of(attention.Wqkv),),
        weights_dropout=attention.attention_dropout * attention.training,
        attended=Affine.of(attention.Wo),
        attended_dropout=rate_of(attention.out_drop),
        attention_norm=layer.attn_norm,
        expand=Affine.of(mlp.Wi),
        activation=gated,
        contract=Affine.of(mlp.Wo),
        output_dropout=0.0,
        output_norm=layer.mlp_norm,
        positions=Rotary(cos[0], sin[0], window),
        norms_first=True,
    )


def _modernbert_pool(base: Any, hidden: Tensor, batch: Batch) -> Tensor:
    if base.config.classifier_pooling == "cls":
        return base.final_norm(hidden.index_select(0, batch.firsts))
    padded = base.final_norm(hidden).index_select(0, batch.whole.places)
    shares = batch.whole.bias[:, 0].softmax(-1).mT  # (pairs, longest, 1): equal, and 0 in padding
    return (padded.unflatten(0, shares.shape[:2]) * shares).sum(1)


_ROBERTA = Layout(_bert_embed, _bert_layer, lambda net, first: net.classifier(first[:, None]))
LAYOUTS = {
    "bert": Layout(
        _bert_embed,
        _bert_layer,
        lambda net, first: net.classifier(net.dropout(net.bert.pooler(first[:, None]))),
    ),
    "distilbert": Layout(
        _bert_embed,
        _distilbert_layer,
        lambda net, first: net.classifier(net.dropout(net.pre_classifier(first).relu())),
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "deberta-v2": Layout(
        _bert_embed,
        _deberta_layer,
        lambda net, first: net.classifier(net.dropout(net.pooler(first[:, None]))),
        suits=_is_usual_deberta,
    ),
    "modernbert": Layout(
        _modernbert_embed,
        _modernbert_layer,
        lambda net, pooled: net.classifier(net.drop(net.head(pooled))),
        pool=_modernbert_pool,
    ),
}


def layout_of(config: Any) -> Layout | None:
    """None for an architecture that must run through its own `forward`."""
    positions = getattr(config, "position_embedding_type", "absolute")
    usual = positions == "absolute" and not getattr(config, "is_decoder", False)
    layout = LAYOUTS.get(config.model_type)
    return layout if layout and usual and layout.suits(config) else None
