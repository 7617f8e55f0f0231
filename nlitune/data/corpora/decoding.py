"""From bytes to lines of text, without guessing silently."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nlitune.data import limits
from nlitune.data.corpora.reading import Reading
from nlitune.data.files import HEAD
from nlitune.errors import NlituneError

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
            raise reading.error(number, "a zero byte: the file is damaged, or is not text.")
        yield line


def _choose_encoding(stream: io.BufferedReader, reading: Reading) -> str:
    head = stream.peek(HEAD)
    if proven := unicode_encoding(head):
        return proven
    if reading.encoding:
        return codecs.lookup(reading.encoding).name
    if b"\0" in head:
        raise NlituneError(
            f"{reading.file} holds zero bytes, so it is damaged or is not a corpus: CSV, TSV, "
            "JSON, JSON Lines, Parquet, xlsx or XML."
        )
    if declared := re.match(rb"<\?xml[^>]*encoding=[\"']((?i:iso-8859|windows)-\d+)", head):
        return declared[1].decode().lower()
    line, seen_utf8, sample = _first_fault(stream, "utf-8")
    if not line:
        return "utf-8"
    if seen_utf8 or re.search(r"[^\x00-\x7f\ufffd]{2}|[À-ÿ]", sample.decode(errors="replace")):
        if len(sample) > sample.decode(errors="replace").count("\ufffd") * 20 or seen_utf8:
            raise reading.error(
                line, "this is not UTF-8, though other lines are. Fix it, or set encoding."
            )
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


def _guess(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_exclusion=["cp1252"]).best()
    return best.encoding if best else "cp1251"
