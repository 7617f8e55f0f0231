"""Fetch a file from the web: announced, resumed, checked, and never left half written."""

import hashlib
import http.client
import logging
import queue
import re
import shutil
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from nlitune.data.cache import locked
from nlitune.data.files import not_data, show_size
from nlitune.home import Home
from nlitune.specs.sources import Source

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0
STALL_SECONDS = 30.0
REPORT_SECONDS = 5.0
ATTEMPTS = 3

_failures: dict[str, str] = {}
"""Why an address or a whole host failed, so that this process never waits for it twice."""


class DownloadError(Exception):
    """The address and why it gave no file."""


def destination(url: str, home: Home) -> Path:
    """Where a download is kept. Files that share a folder on the web share one here."""
    parts = urlsplit(url)
    folder, _, name = parts.path.rpartition("/")
    digest = hashlib.sha256(f"{parts.netloc}{folder}?{parts.query}".encode()).hexdigest()[:12]
    return home.downloads / digest / (re.sub(r"[^\w.-]|^\.", "_", unquote(name))[-100:] or "file")


def parts_of(source: Source) -> dict[str, Source]:
    """Each address that a source needs, with what is known of the file there."""
    assert source.url is not None
    beside = [urljoin(source.url, name) for name in source.beside]
    return {source.url: source} | {url: Source(url=url) for url in beside}


def download(source: Source, home: Home) -> Path:
    """The source's file, downloaded unless it is here already."""
    assert source.url is not None
    for url, expected in parts_of(source).items():
        target = destination(url, home)
        if is_whole(target, expected):
            continue
        host = urlsplit(url).netloc
        if reason := _failures.get(url) or _failures.get(host):
            raise DownloadError(f"Cannot download {url}: {reason}.")
        with locked(target):
            try:
                if not is_whole(target, expected):
                    _fetch(url, expected, target)
            except (DownloadError, OSError, ValueError, http.client.HTTPException) as error:
                _failures[url] = reason = str(error).rstrip(".") or type(error).__name__
                raise DownloadError(f"Cannot download {url}: {reason}.") from None
    return destination(source.url, home)


def is_whole(target: Path, expected: Source) -> bool:
    return target.is_file() and expected.size in (None, target.stat().st_size)


def _fetch(url: str, expected: Source, target: Path) -> None:
    partial = target.with_name(f"{target.name}.partial")
    for _ in range(ATTEMPTS):
        if _transfer(url, expected, partial):
            break
    else:
        raise DownloadError("the connection kept breaking. Run the command again to go on")
    if fault := _fault(partial, expected):
        partial.unlink()
        raise DownloadError(fault)
    partial.replace(target)
    partial.with_suffix(".etag").unlink(missing_ok=True)
    logger.info("Saved %s", target)


def _transfer(url: str, expected: Source, partial: Path) -> bool:
    """Add to the partial file, and tell whether it is now complete."""
    # Two halves belong together only if a checksum or the server's own tag can vouch for it.
    tag_file = partial.with_suffix(".etag")
    tag = tag_file.read_text() if tag_file.exists() else ""
    resumable = partial.exists() and (tag or expected.sha256 or expected.md5)
    done = partial.stat().st_size if resumable else 0
    headers = {"Range": f"bytes={done}-"} | ({"If-Range": tag} if tag else {}) if done else {}
    try:
        response = _connect(url, headers)
    except urllib.error.HTTPError as error:
        error.close()
        if done and error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
            return False
        raise DownloadError(f"the server answered {error.code} {error.reason}") from None
    with response:
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:
            done = 0
        if not done and (fault := not_data(response.peek(1024))):
            raise DownloadError(f"what the server sent {fault}")
        total = expected.size if response.length is None else done + response.length
        _announce(url, total, done, expected, partial.parent)
        tag_file.write_text(response.headers.get("ETag", ""))
        reported = time.monotonic()
        with partial.open("ab" if done else "wb") as file:
            while chunk := _receive(response):
                done += file.write(chunk)
                if total and done > total:
                    break
                if time.monotonic() - reported >= REPORT_SECONDS:
                    reported = time.monotonic()
                    share = f" of {show_size(total)} ({done / total:.0%})" if total else ""
                    logger.info("  %s%s", show_size(done), share)
    return chunk is not None and done >= (total or 0)


def _announce(url: str, total: int | None, done: int, expected: Source, folder: Path) -> None:
    if expected.size not in (None, total):
        raise DownloadError(f"the file there has {total:,} bytes, not {expected.size:,}")
    size = show_size(total) if total else "size unknown"
    if total and (free := shutil.disk_usage(folder).free) < total - done:
        raise DownloadError(f"it takes {size}, and {folder} has {show_size(free)} free")
    logger.info("Downloading %s (%s%s)", url, size, f", from {show_size(done)} on" if done else "")


def _receive(response: http.client.HTTPResponse) -> bytes | None:
    """The next bytes: none at the end, and None if the connection broke."""
    try:
        return response.read1(2**20)
    except (OSError, http.client.HTTPException):
        return None


def _connect(url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
    # A socket's timeout covers neither the name look-up nor the sum over a host's addresses,
    # so the connection is made in a thread that can be abandoned.
    outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            request = urllib.request.Request(url, headers={"User-Agent": "nlitune"} | headers)
            outcome.put(urllib.request.urlopen(request, timeout=STALL_SECONDS))
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        result = outcome.get(timeout=CONNECT_SECONDS)
    except queue.Empty:
        result = urllib.error.URLError(f"no answer in {CONNECT_SECONDS:g} s")
    if type(result) is urllib.error.URLError:
        reason = getattr(result.reason, "strerror", None) or result.reason
        _failures[urlsplit(url).netloc] = f"the host cannot be reached ({reason})"
        raise DownloadError(_failures[urlsplit(url).netloc])
    if isinstance(result, Exception):
        raise result
    return result


def _fault(partial: Path, expected: Source) -> str | None:
    if expected.size not in (None, size := partial.stat().st_size):
        return f"it gave {size:,} bytes, not {expected.size:,}"
    for algorithm, checksum in (("sha256", expected.sha256), ("md5", expected.md5)):
        if checksum:
            with partial.open("rb") as file:
                found = hashlib.file_digest(file, algorithm).hexdigest()
            if found != checksum.lower():
                return f"its {algorithm} checksum is {found}, not {checksum}"
    return None
