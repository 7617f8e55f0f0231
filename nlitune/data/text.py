"""From a sentence to its words, in any script."""

import functools
import unicodedata
from collections.abc import Callable

import regex

from nlitune.data import limits
from nlitune.errors import NlituneError
from nlitune.specs.datasets import TextSettings

# A letter keeps its combining marks. A joiner between letters is part of Persian and Indic words.
_LETTER = r"\p{L}\p{M}*(?:[\u200c\u200d]+\p{M}*(?=\p{L}))?"
_DIGITS = r"\p{N}+(?:[.,]\p{Nd}+)*"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_ANY_SCRIPT = regex.compile(
    rf"(?=[\p{{L}}\p{{N}}]){_UNSPACED}\p{{M}}*|(?:(?!{_UNSPACED})(?:{_LETTER}|{_DIGITS}))+"
)
_PATTERNS = {
    "standard": _ANY_SCRIPT,
    "letters": regex.compile(rf"(?:{_LETTER})+"),
    "numbers": regex.compile(rf"(?:{_LETTER}|{_DIGITS})+"),
    "characters": _ANY_SCRIPT,
    "tokenized": regex.compile(r".+"),
}


class Tokenizer:
    """Splits sentences by a dataset's text rule.

    >>> Tokenizer(TextSettings())("The café cannot seat 12!")
    ['the', 'café', 'can', 'not', 'seat', '12']
    """

    def __init__(self, settings: TextSettings) -> None:
        self._pattern = _PATTERNS[settings.text]
        self._lowercase = settings.lowercase
        self._parts_of: Callable[[str], list[str]] = lambda word: [word]
        if settings.text in ("standard", "letters", "numbers"):
            # The tokenizer behind `word_tokenize`, which alone needs no downloaded data.
            from nltk.tokenize import NLTKWordTokenizer

            self._parts_of = functools.cache(NLTKWordTokenizer().tokenize)
        # No rule looks across white space, so each distinct stretch is worked out once.
        self._known: dict[str, list[str]] = {}

    def __call__(self, sentence: str) -> list[str]:
        if len(sentence) > limits.SENTENCE_CHARACTERS:
            raise _too_long(len(sentence), limits.SENTENCE_CHARACTERS, "characters")
        if len(words := self.split(sentence)) > limits.SENTENCE_TOKENS:
            raise _too_long(len(words), limits.SENTENCE_TOKENS, "words")
        return words

    def split(self, sentence: str) -> list[str]:
        """The words, however many."""
        known = self._known
        words: list[str] = []
        for stretch in sentence.split():
            if (found := known.get(stretch)) is None:
                found = known[stretch] = self._words_of(stretch)
            words += found
        return words

    def _words_of(self, stretch: str) -> list[str]:
        stretch = stretch.replace("\N{SOFT HYPHEN}", "")
        stretch = unicodedata.normalize("NFC", stretch.lower() if self._lowercase else stretch)
        return [word for run in self._pattern.findall(stretch) for word in self._parts_of(run)]


def _too_long(length: int, limit: int, unit: str) -> NlituneError:
    return NlituneError(f"A sentence has {length:,} {unit}, and the limit is {limit:,}.")
