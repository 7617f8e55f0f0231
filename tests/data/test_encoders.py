import shutil
import socket
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api

from nlitune.data import encoders
from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.models.pretrained import Pretrained
from nlitune.specs.loading import load_catalog
from tests.encoders import write_encoder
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


def test_without_the_library_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(encoders, "find_spec", lambda name: None)
    with pytest.raises(NlituneError, match=r'pip install "nlitune\[transformers\]"'):
        locate(embedding('encoder = "a/b"'))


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


def test_a_download_takes_no_code_and_goes_on_after_an_interruption(monkeypatch, tmp_path):
    hub, snapshot = write_encoder(Path("hub")), tmp_path / "models--a--b" / "snapshots" / ("1" * 40)
    wanted = {file.name for file in hub.iterdir()}
    listed = [*wanted, "own.py", "pytorch_model.bin", "model/old.safetensors"]
    info = hf_api.ModelInfo(id="a/b", siblings=[{"rfilename": name} for name in listed])
    broken = {"tokenizer_config.json"}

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
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "safetensors"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda f: (f / "model.safetensors").write_text("cut"), "Cannot load"),
        (lambda f: (f / "config.json").write_text("{"), "Cannot load"),
        (lambda f: edit(f / "config.json", 'layers": 3', 'layers": 4'), "do not fit"),
    ],
)
def test_a_faulty_folder_is_named_for_what_it_is(damage, message):
    damage(write_encoder(Path("small")))
    with pytest.raises(NlituneError, match=message):
        Pretrained(locate(embedding('encoder = "small"')).folder, 3)


def test_code_in_an_encoders_folder_never_runs():
    folder = write_encoder(Path("small"))
    (folder / "own.py").write_text("open('ran', 'w')")
    own = '"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}'
    edit(folder / "config.json", '"model_type": "bert"', own)
    with pytest.raises(NlituneError, match="needs code of its own"):
        Pretrained(folder, 3)
    assert not Path("ran").exists()
