"""The CALYPSO family as whole networks, and its settings in the catalog."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from nlitune.errors import NlituneError
from nlitune.models.contract import Sentences
from nlitune.models.layers import BiLSTM
from tests.models import formulas
from tests.models.batches import MODELS, each, model_at, random_sentences, small_model
from tests.tasks import CATALOG


def test_the_bilstm_equals_torchs_on_packed_sequences():
    ours = BiLSTM(8, 5, layers=2, dropout=0.0)
    torchs = nn.LSTM(8, 5, num_layers=2, bidirectional=True, batch_first=True)
    torchs.load_state_dict(
        {
            f"{name[:-1]}{layer}{suffix}": weight
            for suffix, lstms in (("", ours.forwards), ("_reverse", ours.backwards))
            for layer, lstm in enumerate(lstms)
            for name, weight in lstm.state_dict().items()
        }
    )
    sentences = random_sentences([3, 6, 1], padding=9.0)
    packed = pack_padded_sequence(sentences.vectors, sentences.lengths, True, False)
    expected, _ = pad_packed_sequence(torchs(packed)[0], batch_first=True)
    assert_close(ours(sentences).vectors[sentences.mask], expected[sentences.mask])


def test_bow_is_three_tanh_layers_of_200_over_the_two_means():
    model = model_at("bow", {}).eval()
    premise, hypothesis = random_sentences([3, 1]), random_sentences([2, 4])
    *hidden, last = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    assert [layer.out_features for layer in hidden] == [200] * 3
    features = torch.cat([each(premise)[1].mean(0), each(hypothesis)[1].mean(0)])
    for layer in hidden:
        features = layer(features).tanh()
    assert_close(model(premise, hypothesis)[1], last(features))


def run_alone(bilstm, words):
    return bilstm(Sentences(words[None], torch.tensor([len(words)]))).vectors[0]


@pytest.mark.parametrize(
    ("name", "weighted", "contexts", "comparisons"),
    [
        ("ebim", False, "soft", ""),
        ("ebim_weighted", True, "soft", ""),
        ("calypso", True, "l2 hard", "full maxpool"),
        ("calypso_no_soft", False, "hard", "full maxpool"),
        ("calypso_no_hard", True, "l2", "full maxpool"),
        ("calypso_no_full", True, "l2 hard", "maxpool"),
        ("calypso_no_maxpool", True, "l2 hard", "full"),
    ],
)
@torch.no_grad()
def test_each_network_is_the_papers(name, weighted, contexts, comparisons):
    model = small_model(name).eval()
    assert (model.scores.weight is not None) == weighted
    weight = nn.init.normal_(model.scores.weight) if weighted else torch.eye(12)
    premise, hypothesis = random_sentences([3, 5]), random_sentences([2, 4])
    p, h = (run_alone(model.encoders[0], each(side)[0]) for side in (premise, hypothesis))
    pooled = []
    for own, other, w in ((p, h, weight), (h, p, weight.T)):
        matches = [formulas.attend(getattr(formulas, c), own, other, w) for c in contexts.split()]
        for kind in comparisons.split():
            projected = model.projection(own), model.projection(other)
            matches.append(getattr(formulas, kind)(*projected, model.comparisons[kind].weight))
        composed = run_alone(model.composer, torch.cat(matches, 1))
        pooled += [composed.mean(0), composed.amax(0)]
    assert_close(model(premise, hypothesis)[0], model.classifier(torch.cat(pooled)))


@torch.no_grad()
def test_the_attention_on_show_is_the_softmax_of_the_scores():
    model = small_model("ebim").eval()
    premise, hypothesis = random_sentences([3]), random_sentences([2])
    p, h = (run_alone(model.encoders[0], each(side)[0]) for side in (premise, hypothesis))
    assert_close(model.attention(premise, hypothesis)[0], (p @ h.T).softmax(1))


def test_lstm_dropout_acts_apart_from_the_classifiers():
    pair = random_sentences([3]), random_sentences([2])
    without, dropping = (small_model("ebim", dropout=0, lstm_dropout=rate) for rate in (0, 0.5))
    assert without(*pair).equal(without(*pair))
    assert not dropping(*pair).equal(dropping(*pair))


def test_perspectives_alone_have_no_attention():
    model = small_model("calypso", matchers=["full", "maxpool"])
    assert model.attention(random_sentences([3]), random_sentences([2])) is None


def test_no_tensor_has_both_time_axes_the_perspectives_and_the_width():
    shapes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            if isinstance(result, torch.Tensor):
                shapes.append(result.shape)
            return result

    model = small_model("calypso")
    with Watch():
        model(random_sentences([31, 31]), random_sentences([29, 29])).sum().backward()
    assert (2, 31, 20, 29) in shapes
    assert max(map(len, shapes)) == 4
    assert max(shape.numel() for shape in shapes) == 2 * 31 * 20 * 100


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("ebim", {"merge": "concat"}, 'no parameter "merge"'),
        ("ebim", {"separate_encoders": False}, 'no parameter "separate_encoders"'),
        ("ebim_weighted", {"perspectives": 20}, 'no parameter "perspectives"'),
        ("ebim", {"projection_size": 50}, 'no parameter "projection_size"'),
        ("bow", {"lstm_layers": 2}, 'no parameter "lstm_layers"'),
        ("concat", {"drop_out": 0.1}, 'Did you mean "dropout"'),
        ("calypso", {"merge": "mean"}, "merge must be one of concat, sum, difference, product"),
        ("calypso", {"perspectives": 0}, "perspectives must be a whole number of at least 1"),
        ("calypso", {"separate_encoders": 1}, "separate_encoders must be true or false"),
        ("ebim", {"compose_embeddings": "yes"}, "compose_embeddings must be true or false"),
        ("ebim", {"lstm_layers": True}, "lstm_layers must be a whole number"),
        ("ebim", {"lstm_dropout": -0.1}, "lstm_dropout must be at least 0"),
        ("ebim", {"matchers": "soft"}, "matchers must be a list"),
        ("ebim", {"matchers": ["sof"]}, "each matcher must be one of"),
        ("ebim", {"matchers": ["hard", "hard"]}, "twice"),
        ("ebim", {"matchers": ["soft", "weighted"]}, "only one kind of soft attention"),
    ],
)
def test_a_bad_parameter_is_named(name, parameters, message):
    with pytest.raises(NlituneError, match=message):
        small_model(name, **parameters)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("bad", [{"hidden_size": 2.5}, {"dropout": 1.0}, {"dropout": "0.5"}])
def test_every_model_checks_the_common_parameters(name, bad):
    with pytest.raises(NlituneError, match=f"{next(iter(bad))} must be"):
        small_model(name, **bad)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_its_default_grid_and_the_thesiss(name):
    for space in (CATALOG.spaces[MODELS[name].space], CATALOG.spaces["thesis"]):
        assert space.size > 1
        for point in space.probes():
            with torch.device("meta"):
                model = model_at(name, point)
            assert any(point["hidden_size"] in weight.shape for weight in model.parameters())


@pytest.mark.parametrize(
    ("space", "paper"),
    [("bow", "bow_paper"), ("ebim", "calypso_paper"), ("calypso", "calypso_paper")],
)
def test_each_default_grid_holds_the_papers_point(space, paper):
    grid = CATALOG.spaces[space].grid()
    for parameter, (value,) in CATALOG.spaces[paper].grid().items():
        assert value in grid[parameter]
