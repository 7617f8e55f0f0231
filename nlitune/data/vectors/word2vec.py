"""The text format of GloVe, word2vec and fastText, and word2vec's binary one."""

import io
import re
from collections import Counter

import numpy as np

from nlitune.data import limits
from nlitune.data.files import HEAD
from nlitune.data.vectors.scan import Scan
from nlitune.errors import NlituneError

_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})[ \t\r]*(\n|\Z)")
_NUMBER = re.compile(rb"(?i)[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)")
_LONGEST_WORD = 2**14


def read_word2vec(stream: io.BufferedReader, scan: Scan) -> None:
    """Read text, with or without a header, or binary."""
    head = stream.peek(HEAD)
    if head.startswith(b"\xef\xbb\xbf"):
        head = head[len(stream.read(3)) :]
    if b"\n" not in head and re.match(rb"[^\r\0]*\d ?\r[^\r\0]+\d ?\r", head):
        raise NlituneError(f"{scan.file} ends its lines with CR alone. Convert them to LF or CRLF.")
    declared, dimension, line = None, 0, 0
    if header := _HEADER.match(head):
        declared, dimension = int(header[1]), int(header[2])
        line = stream.read(header.end()).count(b"\n")
        head = head[header.end() :]
    widths = _widths(head)
    found = widths.most_common(1)[0][0] if widths else 0
    if declared is not None and _is_binary(head, found, dimension):
        scan.begin("word2vec binary", dimension)
        _read_binary(stream, scan)
    else:
        if declared is None and not found:
            raise NlituneError(
                f"{scan.file}, line 1: expected a word and then its numbers, with spaces between "
                "them and points for decimals. This is no format of word vectors."
            )
        if header and min(widths, default=0) > dimension:
            raise _error(scan, line, f"the header says {dimension} numbers, and rows have {found}.")
        scan.begin("text" if header else "text without a header", dimension if header else found)
        _read_text(stream, scan, line, declared)
    if declared is not None:
        scan.compare_count(declared)


def _widths(head: bytes) -> Counter[int]:
    """How many numbers the first lines end with, after their word."""
    lines = head.split(b"\n")
    counts: Counter[int] = Counter()
    for line in (lines[:-1] or lines)[:20]:
        if fields := line.split():
            fields = fields[0 if line[:1] in b" \t" else 1 :]
            words = [at for at, field in enumerate(fields) if not _NUMBER.fullmatch(field)]
            counts[len(fields) - (words[-1] + 1 if words else 0)] += 1
    return counts


def _is_binary(head: bytes, numbers: int, dimension: int) -> bool:
    first_vector = head.partition(b" ")[2][: 4 * dimension].partition(b"\n")[0]
    if numbers == dimension or not head.strip():
        return False
    return bool(re.search(rb"[\0-\x08\x0e-\x1f]", head)) or not first_vector.isascii()


def _read_text(stream: io.BufferedReader, scan: Scan, number: int, declared: int | None) -> None:
    dimension, ended = scan.dimension, True
    while not scan.is_done and (raw := stream.readline(limits.LINE_LENGTH + 1)):
        number += 1
        if len(raw) > limits.LINE_LENGTH:
            raise _error(scan, number, f"over the limit of {limits.LINE_LENGTH:,} bytes.")
        if not (line := raw.rstrip()):
            continue
        ended = raw.endswith(b"\n")
        # Counting spaces checks every row's width at a small part of the cost of parsing it.
        token, _, numbers = line.partition(b" ")
        if numbers.count(b" ") != dimension - 1 or b"\t" in token or not token:
            token, numbers = _split_unusual(line, scan, number, ended)
        if (word := scan.offer(token)) is not None:
            try:
                vector = np.array(numbers.split(), np.float64)
            except ValueError:
                if not ended:
                    raise scan.truncated(f"line {number}") from None
                vector = np.empty(0)
            if len(vector) != dimension:
                raise _error(scan, number, f'"{word}" is not followed by {dimension} numbers.')
            scan.add(word, vector, f"line {number}")
    if not ended and not scan.is_done and scan.rows < (declared or 0):
        raise scan.truncated(f"line {number}")


def _split_unusual(line: bytes, scan: Scan, number: int, ended: bool) -> tuple[bytes, bytes]:
    """A row with tabs or runs of spaces, or whose word holds spaces or is white space."""
    dimension = scan.dimension
    fields = line.rsplit(None, dimension)
    if len(fields) == dimension and line[:1].isspace() and _NUMBER.fullmatch(fields[0]):
        return line[: -len(line.lstrip()) - 1] or b" ", line
    if len(fields) <= dimension or not _NUMBER.fullmatch(fields[1]):
        if not ended:
            raise scan.truncated(f"line {number}")
        raise _error(scan, number, f"expected a word and {dimension} numbers, and found fewer.")
    *before, last = fields[0].split()
    if before and _NUMBER.fullmatch(last):
        if b"." in last:
            raise _error(scan, number, f"expected a word and {dimension} numbers, and found more.")
        scan.note('an extra number is taken as part of the word, as in "route 66"', ahead=1)
    return fields[0].strip(), b" ".join(fields[1:])


def _read_binary(stream: io.BufferedReader, scan: Scan) -> None:
    size = 4 * scan.dimension
    buffer, at = b"", 0
    while not scan.is_done:
        if len(buffer) - at < size + _LONGEST_WORD:
            buffer, at = buffer[at:] + stream.read(2**20), 0
            if len(buffer) < size and not buffer.strip():
                return
        space = buffer.find(b" ", at, at + _LONGEST_WORD)
        if space < 0 and len(buffer) - at >= _LONGEST_WORD:
            raise NlituneError(f"{scan.file}, row {scan.rows + 1}: no word. The file is damaged.")
        if space < 0 or space + 1 + size > len(buffer):
            raise scan.truncated(f"row {scan.rows + 1}")
        # Some writers end each row with a newline, and some do not.
        if (word := scan.offer(buffer[at:space].lstrip(b"\n"))) is not None:
            vector = np.frombuffer(buffer, "<f4", scan.dimension, space + 1)
            scan.add(word, vector, f"row {scan.rows}")
        at = space + 1 + size


def _error(scan: Scan, line: int, problem: str) -> NlituneError:
    return NlituneError(f"{scan.file}, line {line}: {problem}")
