import shutil
import socket
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers
from huggingface_hub import constants, hf_api
from huggingface_hub.errors import GatedRepoError

from nlitune.data import encoders
from nlitune.data.encoded import Texts
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.models import tokenizing
from nlitune.models.pretrained import Pretrained
from nlitune.specs.loading import load_catalog
from tests.encoders import WORDS, write_encoder
from tests.serving.project import edit


def locate(embedding, language="en", home="home"):
    return encoders.locate_encoder(embedding, language, Home.locate(home))


def embedding(table, name="mine"):
    Path("nlitune.toml").write_text(f"[embeddings.{name}]\n{table}")
    return load_catalog().embeddings[name]


def test_an_encoder_is_chosen_by_language_and_a_folder_outranks_a_hub_id(tmp_path):
    Path("our/bert").mkdir(parents=True)
    mine = embedding('encoder = { pt = "our/bert", other = "https://huggingface.co/a/b@v1" }')
    assert (mine.encoder_for("pt-BR"), mine.encoder_for("ko")) == (tmp_path / "our/bert", "a/b@v1")
    with pytest.raises(InputUnavailableError, match='no encoder for the language "pt"'):
        locate(load_catalog().embeddings["roberta"], "pt")


def test_a_users_word_vectors_take_a_built_in_encoders_name():
    assert embedding('en = "mine.vec"', name="bert").kind == "vectors"


@pytest.mark.parametrize(
    "table", ["encoder = 3", 'encoder = "a/b"\nen = "x.vec"', 'encodr = "a/b"']
)
def test_a_bad_table_is_refused(table):
    with pytest.raises(NlituneError, match=r"embeddings\.mine.*encoder"):
        embedding(table)


def test_a_home_keeps_its_revision_when_another_program_fetches_a_newer_one(monkeypatch, tmp_path):
    def fetch(commit):
        write_encoder(tmp_path / "models--a--b" / "snapshots" / commit)
        (tmp_path / "models--a--b" / "refs").mkdir(exist_ok=True)
        (tmp_path / "models--a--b" / "refs" / "main").write_text(commit)
        return commit

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    mine, old = embedding('encoder = "a/b"'), fetch("1" * 40)
    assert locate(mine).revision == old
    new = fetch("2" * 40)
    assert locate(mine).revision == old
    assert locate(mine, home="another").revision == new
    assert locate(embedding(f'encoder = "a/b@{new}"')).revision == new
    assert locate(mine).revision == old


@pytest.mark.parametrize("lost", ["tokenizer_config.json", "model-00002-of-00002.safetensors"])
def test_a_download_takes_no_code_and_goes_on_after_an_interruption(monkeypatch, tmp_path, lost):
    hub, snapshot = write_encoder(Path("hub")), tmp_path / "models--a--b" / "snapshots" / ("1" * 40)
    model = transformers.AutoModel.from_pretrained(hub)
    model.save_pretrained(hub, max_shard_size=3 * model.num_parameters())
    (hub / "model.safetensors").unlink(missing_ok=True)
    wanted = {file.name for file in hub.iterdir()}
    listed = [*wanted, "own.py", "pytorch_model.bin", "model/old.safetensors"]
    info = hf_api.ModelInfo(id="a/b", siblings=[{"rfilename": name} for name in listed])
    broken = {lost}

    def download(name, file, revision):
        if file in broken:
            raise ConnectionError(broken.pop())
        snapshot.mkdir(parents=True, exist_ok=True)
        return shutil.copy(hub / file, snapshot)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: info)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    mine = embedding(f'encoder = "a/b@{snapshot.name}"')
    with pytest.raises(InputUnavailableError, match="ConnectionError"):
        locate(mine)
    assert {file.name for file in locate(mine).folder.iterdir()} == wanted


def test_a_hub_that_never_answers_is_given_up(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(hf_api.api, "endpoint", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(encoders, "HUB_SECONDS", 0.1)
        with pytest.raises(InputUnavailableError, match="a/b is not on this machine"):
            locate(embedding('encoder = "a/b"'))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "tf_model.h5"), "has no weights"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda f: (f / "model.safetensors").write_text("cut"), "Cannot load"),
        (lambda f: (f / "config.json").write_text("{"), "Cannot load"),
        (lambda f: edit(f / "config.json", 'layers": 3', 'layers": 4'), "do not fit"),
        (lambda f: edit(f / "config.json", '"bert"', '"yoso"'), "fetches kernels"),
        (
            lambda f: edit(f / "config.json", '"vocab', '"quantization_config": {"a": 1}, "vocab'),
            "quantised",
        ),
    ],
)
def test_a_faulty_folder_is_named_for_what_it_is(damage, message):
    damage(write_encoder(Path("small")))
    with pytest.raises(NlituneError, match=message):
        Pretrained(locate(embedding('encoder = "small"')).folder)


def test_code_in_an_encoders_folder_never_runs():
    folder = write_encoder(Path("small"))
    (folder / "own.py").write_text("open('ran', 'w')")
    own = '"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}'
    edit(folder / "config.json", '"model_type": "bert"', own)
    with pytest.raises(NlituneError, match="needs code of its own"):
        Pretrained(folder)
    assert not Path("ran").exists()


def test_no_kernel_is_asked_of_the_hub(monkeypatch):
    folder, asked = write_encoder(Path("small")), []
    edit(folder / "config.json", '"vocab', '"attn_implementation": "some/kernel", "vocab')
    monkeypatch.setattr(
        transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *a, **k: asked.append(use)
    )
    assert Pretrained(folder).network.config._attn_implementation == "sdpa"
    assert asked == [False]


def test_a_gated_encoder_says_how_to_get_it(monkeypatch):
    gated = GatedRepoError("401", response=Mock(headers={}))
    monkeypatch.setattr("huggingface_hub.model_info", Mock(side_effect=gated))
    with pytest.raises(InputUnavailableError, match=r"accept its terms .*a/b, and log in"):
        locate(embedding('encoder = "a/b"'))


def test_pickled_weights_load_unless_they_hold_code():
    class Code:
        def __reduce__(self):
            return open, ("ran", "w")

    folder, mine = write_encoder(Path("small")), embedding('encoder = "small"')
    before, expected = locate(mine).revision, Pretrained(folder).network.state_dict()
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    assert locate(mine).revision == before  # the file is not read, so it is not hashed
    (folder / "model.safetensors").unlink()
    before = locate(mine).revision
    torch.testing.assert_close(Pretrained(folder).network.state_dict(), expected, rtol=0, atol=0)
    torch.save(weights | {"more": Code()}, folder / "pytorch_model.bin")
    assert locate(mine).revision != before
    with pytest.raises(NlituneError, match="holds more than tensors"):
        Pretrained(folder)
    assert not Path("ran").exists()


def test_a_sentencepiece_model_is_enough_of_a_tokenizer():
    folder = write_encoder(Path("small"), "deberta-v2")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with (folder / "spm.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a cat sits", "a dog sits"] * 5),
            model_writer=file,
            vocab_size=18,
            hard_vocab_limit=False,
            minloglevel=2,
            **{"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "unk_piece": "[UNK]"},
            **{"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]"},
        )
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spm.model")).encode
    encoder = Pretrained(locate(embedding('encoder = "small"')).folder)
    found = encoder.tokens(Texts(["a cat"], ["a dog sits"]), 40).words.ids
    assert found.tolist() == [1, *pieces("a cat"), 2, *pieces("a dog sits"), 2]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("max_length", [12, 13])
def test_long_pairs_are_cut_as_the_tokenizer_would_without_its_leftovers(
    monkeypatch, side, max_length
):
    monkeypatch.setattr(tokenizing, "CHARACTERS_AT_ONCE", 500)
    tokenizer = Pretrained(write_encoder(Path("small"))).tokenizer
    tokenizer.truncation_side = side
    draw = np.random.default_rng(0).choice
    sizes = [(first, second) for first in range(16) for second in range(16)]
    sides = [[" ".join(draw(WORDS, size)) for size in side] for side in zip(*sizes, strict=True)]
    expected = tokenizer(*sides, truncation=True, max_length=max_length)
    assert any(each.overflowing for each in expected.encodings)

    def watched(*sentences, **options):
        found = tokenizer(*sentences, **options)
        assert not any(each.overflowing for each in found.encodings)
        return found

    watched.truncation_side = side
    tokens = tokenizing.tokenize(watched, Texts(*sides), max_length)
    assert tokens.words.ids.tolist() == np.concatenate(expected["input_ids"]).tolist()
    assert tokens.segments.ids.tolist() == np.concatenate(expected["token_type_ids"]).tolist()
    assert tokens.truncated.tolist() == [sum(size) + 3 > max_length for size in sizes]
