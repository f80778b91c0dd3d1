"""Where a search's words stand in a run."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from spanloom._reports.previews import line
from spanloom._runs.words import UNSPACED, Search, fold, unescaped
from spanloom._schema.run import Run

_BEFORE = 40
_AFTER = 140
_MOST_MATCHES = 20


class Passage(NamedTuple):
    """A text of a run, and where it stands."""

    place: str
    span_id: str | None
    text: str


class Excerpt(Struct, frozen=True):
    place: str
    span_id: str | None
    pieces: list[str]
    """Text and matches by turns."""
    is_whole: bool
    """Whether each word of the search is among the matches."""


def excerpt(typed: str, passages: Iterable[Passage]) -> Excerpt | None:
    """Take an excerpt from the first of the passages that has the most of the search's words."""
    patterns = _patterns(Search.of(typed))
    best = None
    most = 0
    for passage in passages:
        folded = fold(unescaped(passage.text))
        count = sum(1 for pattern in patterns if pattern.search(folded))
        if count > most:
            best = passage
            most = count
        if best and most == len(patterns):
            break
    if best is None:
        return None
    pieces = _pieces(unescaped(best.text), patterns)
    return Excerpt(best.place, best.span_id, pieces, is_whole=most == len(patterns))


def _patterns(search: Search) -> list[re.Pattern[str]]:
    """Make a pattern for each phrase, and for each word outside the phrases."""
    in_phrases = {word for phrase in search.phrases for word in phrase.split()}
    patterns = []
    for words in *search.phrases, *(word for word in search.words if word not in in_phrases):
        pattern = r"[\W_]*".join(map(re.escape, words.split()))
        # A match begins where a word does, in the scripts that put spaces between words.
        if not re.match(f"[{UNSPACED}]", words):
            pattern = rf"(?<![^\W_{UNSPACED}]){pattern}"
        if re.search(f"[^{UNSPACED}] $", words):
            pattern += rf"(?![^\W_{UNSPACED}])"
        patterns.append(re.compile(pattern))
    return patterns


def _matches(text: str, patterns: list[re.Pattern[str]]) -> list[tuple[int, int]]:
    """Find where each match starts and ends in the text, in order."""
    origins: Sequence[int]
    if text.isascii():
        folded = text.lower()
        origins = range(len(text) + 1)
    else:
        # Folding may change a text's length, so each folded character remembers its origin.
        parts = list(map(fold, text))
        folded = "".join(parts)
        origins = [*(at for at, part in enumerate(parts) for _ in part), len(text)]
    matches = []
    for pattern in patterns:
        for match in itertools.islice(pattern.finditer(folded), _MOST_MATCHES):
            matches.append((origins[match.start()], origins[match.end()]))
    return sorted(matches)


def _pieces(text: str, patterns: list[re.Pattern[str]]) -> list[str]:
    """Cut the text around its first match into plain pieces and matches, by turns."""
    matches = _matches(text, patterns)
    first = matches[0][0] if matches else 0
    stop = first + _AFTER
    cuts = [max(first - _BEFORE, 0)]
    for start, end in matches:
        if cuts[-1] <= start < stop:
            cuts += [start, end]
    cuts.append(max(cuts[-1], stop))
    # The dots keep the spaces at a piece's ends.
    pieces = [line(f".{text[start:end]}.", 1000)[1:-1] for start, end in itertools.pairwise(cuts)]
    if cuts[0] > 0:
        pieces[0] = f"…{pieces[0]}"
    if cuts[-1] < len(text):
        pieces[-1] += "…"
    return pieces


def passages_of(run: Run) -> Iterator[Passage]:
    """Give each text of a run once, in the place where it first stands."""
    seen: set[object] = set()
    # The list holds on to every value, so that no other can get the id of one that was seen.
    for place, span_id, held in list(_places(run)):
        pending = [held]
        while pending:
            value = pending.pop()
            if isinstance(value, list | dict) and id(value) not in seen:
                seen.add(id(value))
                pending += reversed(value.values() if isinstance(value, dict) else value)
            elif type(value) in (str, int) and str(value) not in seen:
                seen.add(str(value))
                yield Passage(place, span_id, str(value))


def _places(run: Run) -> Iterator[tuple[str, str | None, Any]]:
    """Give each place in a run with its span's id and its values. What was said comes first."""
    yield "question", None, run.question
    yield "answer", None, run.answer
    # A node or an agent only passes on what its tools and models said.
    for span in sorted(run.spans, key=lambda span: (span.kind != "tool", span.kind != "model")):
        error = span.error and f"{span.error.type}: {span.error.message}"
        values = [error, span.output, span.input, span.attrs, span.name, span.model]
        yield f"{span.kind} {span.name}", span.id, values
    for mark in run.marks:
        yield f"event {mark.name}", mark.span_id, [mark.attrs, mark.name]
    yield "user", None, run.user_id
    yield "session", None, run.session_id
    yield "tags", None, run.tags
    yield "metadata", None, run.metadata
    yield "id", None, run.id
