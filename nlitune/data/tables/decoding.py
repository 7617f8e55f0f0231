"""From bytes to lines of text. charset_normalizer says which encodings fit."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from charset_normalizer import CharsetMatch, from_bytes

from nlitune.data import limits
from nlitune.data.files import HEAD
from nlitune.data.tables.headers import Reading
from nlitune.specs.datasets import is_encoding

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # the first that fits is taken
_MOST_CHAOS = 0.7  # how odd Windows-1252 may look; the usual 0.2 declines a table of numbers
_DECLARATION = re.compile(rb"(?i)<\?xml[^>]*encoding=[\"'](?!utf|ascii|us-)([\w-]+)")
_REMEDY = "Save the file as UTF-8. For a corpus, you can also set encoding, or --encoding."


@contextmanager
def open_text(stream: io.BufferedReader, reading: Reading) -> Iterator[io.TextIOWrapper]:
    """The stream as text, past any byte-order mark, with its line ends as they are."""
    declared = found[1].decode() if (found := _DECLARATION.match(stream.peek())) else None
    named = reading.encoding or (declared if declared and is_encoding(declared) else None)
    # Blocks of plain ASCII tell no encodings apart, and need not be held in memory.
    blocks = iter(lambda: stream.read(HEAD), b"")
    sample = b"".join(block for block in blocks if not block.isascii())
    fits = from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    fit = min(filter(_is_sound, fits), key=lambda m: _ENCODINGS.index(m.encoding), default=None)
    chosen = fit.encoding if fit and (fit.bom or not named) else named or "utf-8"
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
        raise reading.error(line, f"this is not {encoding.upper()}. {_REMEDY}") from None
    finally:
        text.detach()


def lines(text: io.TextIOWrapper, reading: Reading) -> Iterator[str]:
    """Each line, with its end."""
    for number, line in enumerate(iter(lambda: text.readline(limits.LINE_LENGTH + 1), ""), 1):
        if len(line) > limits.LINE_LENGTH:
            raise reading.error(number, f"over the limit of {limits.LINE_LENGTH:,} characters.")
        if "\0" in line:
            problem = "a zero byte. The file is damaged, or is UTF-16 with no byte-order mark."
            raise reading.error(number, f"{problem} {_REMEDY}")
        yield line


def _is_sound(fit: CharsetMatch) -> bool:
    """Nearly any bytes pass for Windows-1252, which would garble UTF-8 that has a stray byte."""
    if fit.encoding != "cp1252":
        return True
    accents = re.sub(r"[\0-\x7f]+", "", fit.raw.decode(errors="replace"))
    return fit.chaos < _MOST_CHAOS and 2 * accents.count("\ufffd") > len(accents)
