"""From bytes to lines of text, without guessing silently."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from charset_normalizer import from_bytes

from nlitune.data import limits
from nlitune.data.tables.headers import Reading
from nlitune.specs.datasets import is_encoding

_UTF_16 = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_DECLARATION = re.compile(rb"(?i)<\?xml[^>]*encoding=[\"'](?!utf|ascii|us-)([\w-]+)")
_REMEDY = "Save the file as UTF-8. For a corpus, you can also set encoding, or --encoding."


@contextmanager
def open_text(stream: io.BufferedReader, reading: Reading) -> Iterator[io.TextIOWrapper]:
    """The stream as text, past any byte-order mark, with its line ends as they are."""
    head = stream.peek(256)[:256]
    declared = match[1].decode() if (match := _DECLARATION.match(head)) else None
    named = reading.encoding or (declared if declared and is_encoding(declared) else None)
    is_wide = head.startswith((codecs.BOM_LE, codecs.BOM_BE)) or head.count(0) > 8
    is_marked = is_wide or head.startswith(codecs.BOM_UTF8)
    chosen = named if named and not is_marked else _detect(stream, is_wide, reading)
    encoding = reading.encoding = codecs.lookup(chosen).name
    stream.seek(0)
    text = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
    try:
        if not named and encoding != "utf-8":
            odd = next((line.strip()[:200] for line in text if not line.isascii()), "")
            check = f' Check that "{odd}" is spelt right. If it is not: {_REMEDY}' if odd else ""
            reading.warnings.append(f"{reading.file} is not UTF-8: read as {encoding}.{check}")
            text.seek(0)
        yield text
    except UnicodeError:
        stream.seek(0)
        line = stream.read().decode(encoding, "replace").partition("\ufffd")[0].count("\n") + 1
        raise reading.error(line, f"the text is not valid {encoding}. {_REMEDY}") from None
    finally:
        text.detach()


def lines(text: io.TextIOWrapper, reading: Reading) -> Iterator[str]:
    """Each line, with its end."""
    for number, line in enumerate(iter(lambda: text.readline(limits.LINE_LENGTH + 1), ""), 1):
        if len(line) > limits.LINE_LENGTH:
            raise reading.error(number, f"over the limit of {limits.LINE_LENGTH:,} characters.")
        if "\0" in line:
            raise reading.error(number, "a zero byte. The file is damaged, or is not a text file.")
        yield line


def _detect(stream: io.BufferedReader, is_wide: bool, reading: Reading) -> str:
    """UTF-8 if every line is that, and otherwise charset_normalizer's choice."""
    faults = (
        at for at, line in enumerate(stream, 1) if line.decode(errors="ignore").encode() != line
    )
    if not (place := is_wide or next(faults, 0)):
        return "utf-8"
    stream.seek(0)
    content = stream.read()
    # The default threshold for how odd the text may look, 0.2, declines a table of numbers.
    candidates, threshold = (_UTF_16, 3.0) if is_wide else (["cp1252"], 0.7)
    best = from_bytes(content, cp_isolation=candidates, threshold=threshold).best()
    if not best or (not is_wide and _is_mostly_utf8(content)):
        raise reading.error(int(place), f"this is not UTF-8. {_REMEDY}")
    return best.encoding


def _is_mostly_utf8(content: bytes) -> bool:
    """Whether another encoding would mend a few stray bytes and garble every other accent."""
    accents = re.sub(r"[\0-\x7f]+", "", content.decode(errors="replace"))
    return 2 * accents.count("\ufffd") <= len(accents)
