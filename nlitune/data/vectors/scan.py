"""What the readers share: which rows to keep, and what was seen of the rest."""

import unicodedata
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from nlitune.data import limits
from nlitune.data.files import InputFile
from nlitune.errors import NlituneError


@dataclass(frozen=True, eq=False)
class Vectors:
    """Some rows of an embedding, in the order of its file."""

    words: Sequence[str]
    matrix: NDArray[np.float32]  # (words, dimension)
    format: str
    total: int  # the distinct words that were seen, kept or not
    warnings: Sequence[str] = ()
    # Words that the file lacks and that its subwords can spell. Their rows follow the others.
    composed: Sequence[str] = ()

    def normalized(self) -> "Vectors":
        return replace(self, matrix=unit_length(self.matrix))


def unit_length(matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each row scaled to length 1. A zero row stays zero."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.maximum(lengths, np.finfo(np.float32).tiny)


@dataclass
class Scan:
    """One pass over a file. A reader offers each word, and adds the vector of those wanted."""

    file: InputFile
    wanted: Collection[str] | None = None  # words, to be kept in every case; None keeps all
    first: int | None = None  # keep no more rows than this
    read_on: bool = True  # whether to check the rest of the file once `first` rows are kept
    format: str = ""
    dimension: int = 0
    rows: int = 0
    words: list[str] = field(default_factory=list)
    composed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._keys = None if self.wanted is None else {word.lower() for word in self.wanted}
        self._seen: set[str] = set()
        self._kept = 0
        self._values = array("f")
        self._odd: dict[str, list[int]] = {}

    @property
    def is_done(self) -> bool:
        return not self.read_on and self._kept == self.first

    def begin(self, format: str, dimension: int) -> None:
        if not 1 <= dimension <= limits.DIMENSION:
            raise NlituneError(
                f"{self.file} gives its vectors {dimension:,} dimensions; the limits are 1 and "
                f"{limits.DIMENSION:,}."
            )
        self.format, self.dimension = format, dimension

    def offer(self, token: bytes) -> str | None:
        """Count a row. Return its word if its vector is to be added."""
        self.rows += 1
        word = token.decode("ascii") if token.isascii() else self._decoded(token)
        if word in self._seen:
            self.note("a word is repeated (its first vector is used)")
            return None
        self._seen.add(word)
        if self._kept == self.first or not (self._keys is None or word.lower() in self._keys):
            return None
        self._kept += 1
        return word

    def add(self, word: str, vector: NDArray[np.floating], place: str) -> None:
        with np.errstate(over="ignore"):
            vector = vector.astype(np.float32)
        if not np.isfinite(vector).all():
            raise NlituneError(f'{self.file}, {place}: the vector of "{word}" is not finite.')
        self.words.append(word)
        self._values.frombytes(vector.tobytes())

    def note(self, what: str, *, ahead: int = 0) -> None:
        """Count an oddity of the latest row, or of one `ahead` of it, for a single warning."""
        self._odd.setdefault(what, [self.rows + ahead, 0])[1] += 1

    def compare_count(self, declared: int) -> None:
        """Warn if the header promised another number of rows."""
        if declared != self.rows and not self.is_done:
            hint = " It may be truncated." if self.rows < declared else ""
            self.warnings.append(
                f"{self.file}: the header counts {declared:,} words, and the file has "
                f"{self.rows:,}.{hint}"
            )

    def truncated(self, place: str) -> NlituneError:
        return NlituneError(f"{self.file} is truncated: it ends in {place}. Download it again.")

    def result(self) -> Vectors:
        if not self.rows and not self.is_done:
            raise NlituneError(f"{self.file} is truncated: it has a header and no vectors.")
        odd = [
            f"{self.file}: {what}, in {count:,} of its rows, the first being row {first:,}."
            for what, (first, count) in self._odd.items()
        ]
        return Vectors(
            words=self.words[: len(self.words) - len(self.composed)],
            matrix=np.frombuffer(self._values, np.float32).reshape(-1, self.dimension),
            format=self.format,
            total=len(self._seen),
            warnings=self.warnings + odd,
            composed=self.composed,
        )

    def _decoded(self, token: bytes) -> str:
        try:
            return unicodedata.normalize("NFC", token.decode())
        except UnicodeDecodeError:
            # The replacement character keeps "maçã", cut short, from passing for "maç".
            self.note("a word is cut inside a character or is not UTF-8 (it goes unused)")
            return token.decode(errors="replace")
