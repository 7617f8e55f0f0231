"""Open a file's content, whatever it is wrapped in, and name the files that hold no data."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile

from rich.filesize import decimal

from nlitune.data import limits
from nlitune.errors import InputUnavailableError, NlituneError, suggest

HEAD = 2**16
"""How many bytes `peek` shows of an opened file that has as many."""

ZIP = b"PK\x03\x04"

_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NOT_DATA = {
    rb"(\xef\xbb\xbf)?\s*\Z": "is empty",
    rb"version https://git-lfs": (
        'is a Git LFS pointer, not the data. Run "git lfs pull", or download the file itself'
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)[\s>]": (
        "is an HTML page, not data. A download probably saved an error or sign-in page"
    ),
    rb"(\.\./)*\.git/annex/|/annex/objects/": 'is a git-annex pointer. Run "git annex get"',
    rb"\x80[\x02-\x05]": (
        "is a Python pickle, which could run any code and so is never loaded. Save a table with "
        'to_csv(), or gensim\'s vectors with save_word2vec_format("vectors.bin", binary=True)'
    ),
    rb"\xd0\xcf\x11\xe0": "is an old or password-protected Office file. Save it as .xlsx or CSV",
    rb"%PDF-": "is a PDF document, not data",
    rb"\x28\xb5\x2f\xfd": "is compressed with Zstandard. Unpack it, or use gzip, bzip2, xz or zip",
    rb"7z\xbc\xaf|Rar!\x1a": "is a 7-Zip or RAR archive. Unpack it, or use zip or tar",
}
_MOST_WRAPPERS = 4


@dataclass(frozen=True)
class InputFile:
    """A file on this machine, or one member of an archive (or sheet of a workbook) there."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)


@contextmanager
def open_content(file: InputFile, ceiling: int) -> Iterator[io.BufferedReader]:
    """The bytes inside any gzip, bzip2, xz, zip or tar wrappers, known by content alone.

    Reading more than `ceiling` bytes is an error. A workbook, though a zip, is left wrapped.
    """
    try:
        with ExitStack() as stack:
            yield _unwrapped(stack, file, ceiling)
    except (FileNotFoundError, NotADirectoryError):
        raise InputUnavailableError(f"{file.path} does not exist.") from None
    except PermissionError as error:
        raise NlituneError(f"Cannot read {file.path}: {error.strerror}.") from None
    except (EOFError, OSError, zlib.error, lzma.LZMAError, BadZipFile, tarfile.TarError) as error:
        fault = ": it ends early" if isinstance(error, EOFError) else f" or damaged ({error})"
        raise NlituneError(f"{file} is truncated{fault}. Download it again.") from None


def _unwrapped(stack: ExitStack, file: InputFile, ceiling: int) -> io.BufferedReader:
    most, member = limits.most_bytes(file.path.stat().st_size, ceiling), file.member
    if not file.path.is_file():
        kind = "a folder. Name a file in it" if file.path.is_dir() else "not a regular file"
        raise NlituneError(f"{file.path} is {kind}.")
    layer: Any = file.path.open("rb")
    for _ in range(_MOST_WRAPPERS + 1):
        stream: Any = io.BufferedReader(_Limited(stack.enter_context(layer), file, most), HEAD)
        head = stream.peek(HEAD)
        if openers := [opener for mark, opener in _COMPRESSIONS.items() if re.match(mark, head)]:
            layer = openers[0](stream)
        elif head[257:263] in (b"ustar\0", b"ustar "):
            archive = tarfile.TarFile(fileobj=stream)
            names = [entry.name for entry in archive if entry.isfile()]
            layer, member = archive.extractfile(_choose(names, file, member)), None
        elif head.startswith(ZIP) and (layer := _from_zip(stream, file, member)):
            member = None
        elif fault := not_data(head):
            raise NlituneError(f"{file} {fault}.")
        elif member and not head.startswith(ZIP):
            raise NlituneError(f'{file.path} is not an archive, so it has no member "{member}".')
        else:
            return stream
    raise NlituneError(f"{file} is wrapped more than {_MOST_WRAPPERS} times. Unpack it.")


def not_data(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it can be neither a corpus nor vectors."""
    if is_safetensors(head):  # it opens with a length, which can look like any short signature
        return None
    return next((fault for pattern, fault in _NOT_DATA.items() if re.match(pattern, head)), None)


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def too_large(file: InputFile, most: int) -> NlituneError:
    return NlituneError(
        f"{file} holds more than {decimal(most)} of data, the limit for a file of its size and "
        "kind. If it is compressed and really is that large, unpack it first."
    )


def _from_zip(stream: Any, file: InputFile, member: str | None) -> Any:
    """The chosen member, or None for a workbook."""
    archive = ZipFile(stream)
    names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    if "xl/workbook.xml" in names:
        stream.seek(0)
        return None
    if "content.xml" in names and "mimetype" in names:
        raise NlituneError(f"{file} is an OpenDocument file. Save it as .xlsx or CSV.")
    try:
        return archive.open(_choose(names, file, member))
    except RuntimeError:
        raise NlituneError(f"{file} is encrypted or unusually compressed. Unpack it.") from None


def _choose(names: list[str], file: InputFile, member: str | None) -> str:
    """The member with that name, in whichever folder; or else the only one that can be data."""
    names = [name for name in names if not re.search(r"(^|/)(\.[^/]|__MACOSX/)", name)]
    if member:
        found = [name for name in names if name == member]
        found = found or [name for name in names if name.endswith(f"/{member}")]
        if len(found) != 1:
            raise NlituneError(f'{file.path} holds no one "{member}". {suggest(member, names)}')
        return found[0]
    data = [n for n in names if not re.match(r"(?i)readme|licen[cs]e", PurePosixPath(n).name)]
    if len(data) != 1:
        raise NlituneError(
            f"{file} holds {len(data)} files. Name one with --member, or in nlitune.toml as "
            f'{{ path = "{file.path.name}", member = "..." }}. {suggest("", data)}'
        )
    return data[0]


class _Limited(io.RawIOBase):
    """A stream that stops at a size limit."""

    def __init__(self, inner: Any, file: InputFile, most: int) -> None:
        self._inner, self._file, self._most = inner, file, most

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._inner.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        count = self._inner.readinto(buffer)
        if count and self._inner.tell() > self._most:
            raise too_large(self._file, self._most)
        return count
