"""The words of a run, as search compares them: in any script, case and accents aside."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from spanloom._schema.run import Run
from spanloom._schema.values import Shared

_LONGEST_WORD = 40
_MOST_WORD_BYTES = 800_000

# These scripts put no space between words, so each character counts as one.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# The patterns are left for `re` to compile on first use, since that takes milliseconds.
_PIECE = f"[^\\s{UNSPACED}]+|[{UNSPACED}]"
# The marks that Latin, Greek, Cyrillic, Hebrew and Arabic writers often leave out.
_ACCENTS = "[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c2\u064b-\u065f\u0670\ufe00-\ufe0f]"
_STROKES = {"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i"}
_STROKED = f"[{''.join(_STROKES)}]"
_ASCII_WORDS = bytes(b if b > 127 or chr(b).isalnum() else 32 for b in range(256)).lower()
# JSON within JSON doubles the backslashes.
_ESCAPES = r"(?<!\\)(?:(?:\\+u[0-9a-fA-F]{4})+|\\+[nrt\"/])"
_QUOTED = '["“”„«»「」]([^"“”„«»「」]*)["“”«»「」]'


def _unescape(found: re.Match[str]) -> str:
    escape = found[0]
    if escape[-1] in "nrt":
        return " "
    if escape[-1] in '"/':
        return escape[-1]
    return bytes.fromhex(re.sub(r"\\+u", "", escape)).decode("utf-16-be", "replace")


def unescaped(text: str) -> str:
    """Replace JSON's escapes in a text by what they stand for."""
    return re.sub(_ESCAPES, _unescape, text) if "\\" in text else text


def fold(text: str) -> str:
    """Return a text in lower case, and without its accents."""
    if text.isascii():
        return text.lower()
    bare = re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", re.sub(_STROKED, lambda found: _STROKES[found[0]], bare))


def readings(text: str) -> list[str]:
    """Return a text folded, and again without escapes if it may be JSON, as tools' results are."""
    if "\\" in text:
        return [fold(text), fold(unescaped(text))]
    return [fold(text)]


def may_hold(stored: str, text: str) -> bool:
    """Whether some value of this JSON may hold `text`. Much quicker than a look at each."""
    longest = max(re.findall(r"[^\W_]+", fold(text)), key=len, default="")
    return longest in fold(stored) or ("\\u" in stored and longest in readings(stored)[-1])


def _tokens(folded: str) -> list[str]:
    """Split at ASCII's spaces and punctuation, which is quick, and all that most text needs."""
    return folded.encode(errors="replace").translate(_ASCII_WORDS).decode().split()


def _words(tokens: Iterable[str]) -> list[str]:
    words = []
    for token in tokens:
        if token.isascii():
            words.append(token[:_LONGEST_WORD])
        else:
            # Unlike `\w`, this keeps the vowel signs of Indic scripts within their words.
            letters = (c if unicodedata.category(c)[0] in "LMN" else " " for c in token)
            words += [piece[:_LONGEST_WORD] for piece in re.findall(_PIECE, "".join(letters))]
    return words


def _distinct(folded: str) -> list[str]:
    return list(dict.fromkeys(_words(dict.fromkeys(_tokens(folded)))))


def words_in(text: str) -> list[str]:
    """List a text's distinct words, as full-text search compares them."""
    return _distinct(fold(text))


def _values(run: Run) -> list[Any]:
    """List the values of a run that are searched, the most telling last."""
    values: list[Any] = [[mark.name, mark.attrs] for mark in run.marks]
    values += [[score.name, score.value, score.comment] for score in run.scores]
    for span in reversed(run.spans):
        error = span.error and [span.error.type, span.error.message]
        values += [span.attrs, span.output, span.input, error, span.model, span.name]
    values += [run.answer, run.question, run.metadata, run.tags]
    values += [run.user_id, run.session_id, run.id]
    return values


def _texts(run: Run) -> list[str]:
    """List the distinct texts in a run, folded, the most telling first."""
    texts: dict[str, None] = {}
    seen: set[int] = set()
    pending = _values(run)
    while pending:
        value = pending.pop()
        cls = type(value)
        if cls is str or cls is int:
            texts[str(value)] = None
        elif (cls is list or cls is dict or cls is Shared) and id(value) not in seen:
            seen.add(id(value))
            pending += value if cls is list else value.values()
    return [reading for text in texts for reading in readings(text)]


def run_words(run: Run) -> list[str]:
    """List a run's distinct words, or as many of the first as fit in an index."""
    return _first_words(_texts(run))


def _first_words(texts: list[str]) -> list[str]:
    words = _distinct(" ".join(texts))
    while _size(" ".join(words)) + 8 * len(words) > _MOST_WORD_BYTES:
        del words[len(words) * 9 // 10 :]
    return words


def _size(text: str) -> int:
    """Count a text's bytes in a store, which may write what is not ASCII in hexadecimal."""
    return 2 * len(text.encode()) - len(text.encode("ascii", "ignore"))


class Search(Struct, frozen=True):
    """What was typed into a search box."""

    words: list[str]
    """Each begins a word of the run. With none, nothing is found."""
    phrases: list[str]
    """Each stands in one text of the run. An index of words cannot tell.

    One that ends in a space ends with a whole word, and any other with the beginning of one.
    """

    @classmethod
    def of(cls, typed: str) -> "Search":
        """Read what was typed. Words in quotes, or without a space between them, are a phrase."""
        folded = fold(typed)
        quoted = (_words(_tokens(each)) for each in re.findall(_QUOTED, folded))
        unspaced = (_words(_tokens(each)) for each in re.sub(_QUOTED, " ", folded).split())
        phrases = [" ".join(words) + " " for words in quoted if words]
        phrases += [" ".join(words) for words in unspaced if len(words) > 1]
        return cls(_distinct(folded), phrases)

    def finds(self, run: Run) -> bool:
        """Whether a run has every word and phrase."""
        if not self.words:
            return False
        texts = _texts(run)
        if not all(_has_phrase(texts, phrase) for phrase in self.phrases):
            return False
        words = _spaced(_first_words(texts))
        return all(f" {word}" in words for word in self.words)


def _has_phrase(texts: list[str], phrase: str) -> bool:
    # Most texts can be ruled out without being split into words.
    longest = max(phrase.split(), key=len)
    likely = (text for text in texts if longest in text)
    return any(f" {phrase}" in _spaced(_words(_tokens(text))) for text in likely)


def _spaced(words: list[str]) -> str:
    """Join words with spaces around each, by which its beginning and end are found."""
    return f" {' '.join(words)} "
