import hashlib
import logging
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save as safetensors

from nlitune.data import downloads
from nlitune.data.downloads import DownloadError, download
from nlitune.data.sources import dataset_availability
from nlitune.errors import InputUnavailableError
from nlitune.home import Home
from nlitune.specs.sources import Source
from tests.data.forms import PAIRS, catalog_of, load, table, zipped
from tests.data.server import serving

BODY = b"0123456789" * 500
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "_failures", {})


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between retries, which are noted and not taken."""
    noted = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=noted.append))
    return noted


@pytest.fixture
def server():
    with serving({"/a.txt": BODY, "/page": b"<!DOCTYPE html><p>Sign in"}) as running:
        yield running


def fetch(url, **known):
    return download(Source(url=url, **known), Home.locate()).read_bytes()


def test_the_size_comes_first_then_progress_and_a_file_is_fetched_once(server, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "nlitune")
    monkeypatch.setattr(downloads, "REPORT_SECONDS", 0)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fetch, [f"{server.url}/a.txt"] * 3)) == [BODY] * 3
    assert len(server.requests) == 1
    assert caplog.messages[0] == f"Downloading {server.url}/a.txt (5.0 kB)"
    assert "of 5.0 kB (100%)" in caplog.text


def test_redirects_are_followed(server):
    server.redirects["/moved?download=1"] = "/a.txt"
    assert fetch(f"{server.url}/moved?download=1", md5=hashlib.md5(BODY).hexdigest()) == BODY


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_connection_is_taken_up_again(server, resumes):
    server.cuts, server.resumes = [1000], resumes
    assert fetch(f"{server.url}/a.txt", sha256=SHA256) == BODY
    assert [asked for _, asked in server.requests] == [None, "bytes=1000-"]


def test_halves_are_not_joined_with_nothing_to_vouch_for_them(server):
    server.cuts = [1000]
    assert fetch(f"{server.url}/a.txt") == BODY
    assert [asked for _, asked in server.requests] == [None, None]


def test_a_busy_or_slow_server_is_asked_again_when_it_says(server, waits, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", (5, 0.5))
    server.troubles = ["silence", 429, 503]
    assert fetch(f"{server.url}/a.txt") == BODY
    assert waits == [7, 7]


def test_a_server_that_stays_busy_is_given_up_but_not_marked_unreachable(server):
    server.troubles = [503] * 7
    with pytest.raises(DownloadError, match="answered 503"):
        fetch(f"{server.url}/page")
    assert fetch(f"{server.url}/a.txt") == BODY


def test_a_transfer_goes_on_for_as_long_as_it_gets_further(server):
    server.cuts = [100, 0, 0] * 5
    assert fetch(f"{server.url}/a.txt", sha256=SHA256) == BODY
    assert server.requests[-1][1] == "bytes=500-"


def test_a_later_run_goes_on_from_where_one_gave_up(server):
    server.cuts = [300] + [0] * downloads.ATTEMPTS
    with pytest.raises(DownloadError, match="kept breaking"):
        fetch(f"{server.url}/a.txt", sha256=SHA256)
    downloads._failures.clear()
    assert fetch(f"{server.url}/a.txt", sha256=SHA256) == BODY
    assert server.requests[-1][1] == "bytes=300-"


@pytest.mark.parametrize(
    ("path", "known", "message"),
    [
        ("/absent", {}, "answered 404"),
        ("/page", {}, "HTML page"),
        ("/a.txt", {"size": 7}, "5,000 bytes, not 7"),
        ("/a.txt", {"sha256": "0" * 64}, f"checksum is {SHA256}"),
    ],
)
def test_a_failure_leaves_no_file_and_is_not_tried_again(server, path, known, message):
    for _ in range(2):
        with pytest.raises(DownloadError, match=f"{server.url}{path}: .*{message}"):
            fetch(server.url + path, **known)
    assert len(server.requests) == 1
    assert not downloads.destination(server.url + path, Home.locate()).exists()


@pytest.mark.parametrize(("listens", "message"), [(False, "refused"), (True, "timed out")])
def test_an_unreachable_host_gives_the_lines_for_a_local_file(monkeypatch, listens, message):
    monkeypatch.setattr(downloads, "TIMEOUT", (5, 0.1))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if listens:
            reserved.listen()
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputUnavailableError, match=message) as raised:
            load(f'[datasets.sick]\nfile = "{url}/SICK.zip"', "sick", "trained")
        assert str(raised.value).endswith('[datasets.sick]\n    file = "path/to/SICK.zip"')
        monkeypatch.setattr(downloads, "_fetch", lambda *_: pytest.fail("waited again"))
        with pytest.raises(DownloadError, match=message):
            fetch(f"{url}/another")


def test_from_the_web_to_encoded_data(server):
    names = ("train", "dev", "test")
    server.files |= {
        "/c.zip": zipped({f"c/{name}.csv": table(PAIRS) for name in names}),
        "/v/embeddings.safetensors": safetensors({"embeddings": np.eye(2, dtype=np.float32)}),
        "/v/vocab.txt": "animal\ncão\n".encode(),
    }
    config = (
        f'[embeddings.mine.pt]\nurl = "{server.url}/v/embeddings.safetensors"\n'
        'beside = ["vocab.txt"]\n[datasets.mine]\nlanguage = "pt"\nremove_leaks = false\n'
    ) + "".join(f'{n} = {{ url = "{server.url}/c.zip", member = "{n}.csv" }}\n' for n in names)
    dataset, home = catalog_of(config).datasets["mine"], Home.locate()
    assert dataset_availability(dataset, home) == "download"
    data = load(config)
    assert data.vectors[data.words.index("cão")].tolist() == [0, 1]
    assert dataset_availability(dataset, home) == "downloaded"
    # The cache outlives the downloads.
    shutil.rmtree(home.downloads)
    assert load(config).vectors_fingerprint == data.vectors_fingerprint
    assert [Path(path).name for path, _ in server.requests] == [
        "c.zip",
        "embeddings.safetensors",
        "vocab.txt",
    ]
