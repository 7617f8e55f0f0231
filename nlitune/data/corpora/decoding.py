"""From bytes to lines of text, without guessing silently."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nlitune.data import limits
from nlitune.data.corpora.reading import Reading
from nlitune.data.files import HEAD

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# What other code pages look like when read as Windows-1252: long runs of accented letters, or
# symbols and capitals inside words.
_GARBLED = re.compile(
    r"\ufffd|[À-ÿ]{4}|[a-z][‚ƒ„†‡ˆ‰‹›˜Ÿ¡¢£¤¥¦§¨¬¯±³¶¸¹¼½¾¿ŠŒŽÀ-ÖØ-Þ]+[a-z]| [Ž‡] |[^\x00-\x7f]{6}"
)
_CHUNK = 2**20
_ZERO_BYTE = (
    "a zero byte. The file is damaged, or is none of CSV, TSV, JSON, JSON Lines, Parquet, xlsx "
    "and XML."
)


def unicode_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark or the zero bytes of UTF-16 prove, if any."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:512:2].count(0), head[1:512:2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(head[:512]) // 16):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


@contextmanager
def open_text(stream: io.BufferedReader, reading: Reading) -> Iterator[io.TextIOWrapper]:
    """The stream as text, past any byte-order mark, with its line ends as they are."""
    encoding = reading.encoding = _choose_encoding(stream, reading)
    stream.seek(0)
    text = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
    try:
        yield text
    except UnicodeError:
        stream.seek(0)
        line = _first_fault(stream, encoding)[0]
        raise reading.error(line, f"the text is not valid {encoding}.") from None
    finally:
        text.detach()


def lines(text: io.TextIOWrapper, reading: Reading) -> Iterator[str]:
    """Each line, with its end."""
    for number, line in enumerate(iter(lambda: text.readline(limits.LINE_LENGTH + 1), ""), 1):
        if len(line) > limits.LINE_LENGTH:
            raise reading.error(number, f"over the limit of {limits.LINE_LENGTH:,} characters.")
        if "\0" in line:
            raise reading.error(number, _ZERO_BYTE)
        yield line


def _choose_encoding(stream: io.BufferedReader, reading: Reading) -> str:
    head = stream.peek(HEAD)
    named = unicode_encoding(head) or reading.encoding
    if not named and b"\0" in head:
        raise reading.error(head.partition(b"\0")[0].count(b"\n") + 1, _ZERO_BYTE)
    if declared := re.match(rb"<\?xml[^>]*encoding=[\"']([\w-]+)", head):
        named = named or _legacy(declared[1].decode())
    if named:
        stream.seek(0, io.SEEK_END)  # meets the size limit now, before any row is kept
        return codecs.lookup(named).name
    line, seen_utf8, sample = _first_fault(stream, "utf-8")
    if not line:
        return "utf-8"
    if seen_utf8 or any(map(_is_mostly_utf8, sample.splitlines())):
        raise reading.error(line, "this is not UTF-8, though the text around it is. Fix the line.")
    western = sample.decode("cp1252", errors="replace")
    if _GARBLED.search(western):
        raise reading.error(
            line,
            "the text is neither UTF-8 nor Windows-1252. Save it as UTF-8, or name its encoding "
            f'in nlitune.toml or with --encoding; encoding = "{_guess(sample)}" may be right.',
        )
    example = re.findall(r"\w*[^\x00-\x7f]\w*", western)[0]
    reading.warnings.append(
        f'{reading.file} is not UTF-8, and was read as Windows-1252. If "{example}" on line '
        f"{line} is misspelt, set encoding."
    )
    return "cp1252"


def _legacy(name: str) -> str | None:
    """A declared encoding that is worth trusting: files often claim a UTF that they are not in."""
    try:
        "".encode(name)
    except LookupError:
        return None
    return None if codecs.lookup(name).name.startswith(("utf", "ascii")) else name


def _first_fault(stream: io.BufferedReader, encoding: str) -> tuple[int, bool, bytes]:
    """The first line that does not decode, or 0; whether more than ASCII came before; its chunk."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line, beyond_ascii = 1, False
    while True:
        chunk = stream.read(_CHUNK)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, errors="replace")
            earlier = before.rpartition("\n")[0]
            return line + before.count("\n"), beyond_ascii or not earlier.isascii(), error.object
        if not chunk:
            return 0, beyond_ascii, b""
        line += text.count("\n")
        beyond_ascii = beyond_ascii or not text.isascii()


def _is_mostly_utf8(line: bytes) -> bool:
    text = line.decode(errors="replace")
    return len(re.findall(r"[^\x00-\x7f\ufffd]", text)) > 2 * text.count("\ufffd")


def _guess(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_exclusion=["cp1252"]).best()
    return best.encoding if best else "cp1251"
