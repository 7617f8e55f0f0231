"""Fetch a file from the web: announced, resumed, checked, and never left half written."""

import hashlib
import logging
import re
import shutil
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import requests
import urllib3
from rich.filesize import decimal

from nlitune.data.cache import locked
from nlitune.data.files import not_data
from nlitune.home import Home
from nlitune.specs.sources import Source

logger = logging.getLogger(__name__)

TIMEOUT = (5.0, 30.0)  # seconds to connect, and then to wait for each answer
RETRY = urllib3.Retry(
    total=6,
    connect=1,
    read=2,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=1,
    retry_after_max=120,
    raise_on_status=False,
)
REPORT_SECONDS = 5.0
ATTEMPTS = 3  # transfers in a row that may break off without getting further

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
        with locked(target):
            try:
                if not (_failures.keys() & {url, host} or is_whole(target, expected)):
                    _fetch(url, expected, target)
            except requests.ConnectionError as error:
                cause = str(getattr(error.args[0], "reason", error)).rpartition(": ")[2]
                _failures[host] = f"the host cannot be reached ({cause})"
            except (DownloadError, OSError, ValueError) as error:
                _failures[url] = str(error).rstrip(".")
        if not is_whole(target, expected):
            raise DownloadError(f"Cannot download {url}: {_failures.get(url) or _failures[host]}.")
    return destination(source.url, home)


def is_whole(target: Path, expected: Source) -> bool:
    return target.is_file() and expected.size in (None, target.stat().st_size)


def _fetch(url: str, expected: Source, target: Path) -> None:
    partial = target.with_name(f"{target.name}.partial")
    partial.touch()
    furthest, fruitless = partial.stat().st_size, 0
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=RETRY))
        while not _transfer(session, url, expected, partial):
            fruitless = 0 if (size := partial.stat().st_size) > furthest else fruitless + 1
            furthest = max(furthest, size)
            if fruitless == ATTEMPTS:
                raise DownloadError("the connection kept breaking. Run the command again to go on")
    if fault := _fault(partial, expected):
        partial.unlink()
        raise DownloadError(fault)
    partial.replace(target)
    partial.with_suffix(".etag").unlink(missing_ok=True)
    logger.info("Saved %s", target)


def _transfer(session: requests.Session, url: str, expected: Source, partial: Path) -> bool:
    """Add to the partial file, and tell whether it is now complete."""
    # Two halves belong together only if a checksum or the server's own tag can vouch for it.
    tag_file = partial.with_suffix(".etag")
    tag = tag_file.read_text() if tag_file.exists() else ""
    done = partial.stat().st_size if tag or expected.sha256 or expected.md5 else 0
    headers = {"User-Agent": "nlitune", "Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={done}-"} | ({"If-Range": tag} if tag else {}) if done else {}
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if done and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.write_bytes(b"")
            return False
        if not response.ok:
            raise DownloadError(f"the server answered {response.status_code} {response.reason}")
        done = done if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
        left = response.raw.length_remaining
        total = expected.size if left is None else done + left
        _announce(url, total, done, expected, partial.parent)
        tag_file.write_text(response.headers.get("ETag", ""))
        reported = time.monotonic()
        with partial.open("ab" if done else "wb") as file, suppress(urllib3.exceptions.HTTPError):
            while done <= (total or done) and (chunk := response.raw.read1(2**20)):
                if not done and (fault := not_data(chunk)):
                    raise DownloadError(f"what the server sent {fault}")
                done += file.write(chunk)
                if time.monotonic() - reported >= REPORT_SECONDS:
                    reported = time.monotonic()
                    share = f" of {decimal(total)} ({done / total:.0%})" if total else ""
                    logger.info("  %s%s", decimal(done), share)
            return done >= (total or 0)
    return False


def _announce(url: str, total: int | None, done: int, expected: Source, folder: Path) -> None:
    if expected.size not in (None, total):
        raise DownloadError(f"the file there has {total:,} bytes, not {expected.size:,}")
    size = decimal(total) if total else "size unknown"
    if total and (free := shutil.disk_usage(folder).free) < total - done:
        raise DownloadError(f"it takes {size}, and {folder} has {decimal(free)} free")
    logger.info("Downloading %s (%s%s)", url, size, f", from {decimal(done)} on" if done else "")


def _fault(partial: Path, expected: Source) -> str | None:
    if not (size := partial.stat().st_size):
        return "what the server sent is empty"
    if expected.size not in (None, size):
        return f"it gave {size:,} bytes, not {expected.size:,}"
    for algorithm, checksum in (("sha256", expected.sha256), ("md5", expected.md5)):
        if checksum:
            with partial.open("rb") as file:
                found = hashlib.file_digest(file, algorithm).hexdigest()
            if found != checksum.lower():
                return f"its {algorithm} checksum is {found}, not {checksum}"
    return None
