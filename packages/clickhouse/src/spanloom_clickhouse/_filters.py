"""A query's filters, as tests on the table `runs`."""

import re
from typing import Any

from spanloom.stores import RunQuery, label_filters, words_in
from spanloom_clickhouse._events import micros
from spanloom_clickhouse._tables import METADATA, OWN_COLUMNS, WORD_START

RUNS = "spanloom_runs FINAL"
_WHOLE_ID = 32
# In ASCII: a quote, or two words without a space between them.
_PHRASE = re.compile(r'"|[a-z0-9][^a-z0-9\s]+[a-z0-9]', re.IGNORECASE)
_TYPES = {str: "String", int: "Int64", float: "Float64"}
_COMPARISONS = {
    "<": "less",
    "<=": "lessOrEquals",
    "=": "equals",
    ">=": "greaterOrEquals",
    ">": "greater",
}


def needs_content(query: RunQuery) -> bool:
    """Tell whether only the runs' content can answer a query, as for a text or a phrase."""
    words = query.words or ""
    may_hold_phrase = not words.isascii() or bool(_PHRASE.search(words))
    return bool(query.text) or may_hold_phrase


class Where:
    """A WHERE clause with every filter of a query, but for its text and phrases."""

    def __init__(self, query: RunQuery) -> None:
        self.tests = ["1"]
        self.values: dict[str, Any] = {}
        # Only a whole id can be looked up in the bloom filter.
        is_whole = len(query.id_prefix or "") == _WHOLE_ID
        self.add("id = {}" if is_whole else "startsWith(id, {})", query.id_prefix)
        self.add("project = {}", query.project)
        # The status `failed` is among the labels.
        if query.status in (None, "failed"):
            self.add("status != {}", "awaited")
        else:
            self.add("status = {}", query.status)
        self.add("started_at >= {}", query.since and micros(query.since))
        self.add("started_at < {}", query.until and micros(query.until))
        if query.min_cost is not None:
            self.add("by_cost >= {}", max(query.min_cost, 0))
        if query.content_removed is not None:
            has_label = "notEmpty" if query.content_removed else "empty"
            self.tests.append(f"{has_label}({self.values_of('content')})")
        labels, others = label_filters(query)
        self.tests += [f"has({self.values_of(name)}, {self.bind(value)})" for name, value in labels]
        self.tests += [self._other_than(*each) for each in others]
        self.tests += [self._scored(*each) for each in query.scores]
        if query.words:
            # No word begins with a space, so a search without words finds nothing.
            for word in words_in(query.words) or [" "]:
                self.add("words LIKE {}", f"%{WORD_START}{word}%")

    def _scored(self, name: str, sign: str, wanted: float | str) -> str:
        column = "label" if isinstance(wanted, str) else "number"
        test = f"n = {self.bind(name)} AND {_COMPARISONS[sign]}(v, {self.bind(wanted)})"
        return f"arrayExists((n, v) -> ifNull({test}, 0), score.name, score.{column})"

    def _other_than(self, name: str, listed: list[str], or_without: bool) -> str:
        """Write the test for a value of `name` that is not listed."""
        known = f"[{', '.join(map(self.bind, listed))}]"
        if name in ("project", "status"):
            return f"NOT has({known}, {name})"
        if name.startswith("score."):
            test = f"n = {self.bind(name.removeprefix('score.'))} AND v IS NOT NULL"
            return f"arrayExists((n, v) -> {test} AND NOT has({known}, v), score.name, score.label)"
        test = f"arrayExists(v -> NOT has({known}, v), {self.values_of(name)})"
        if or_without:
            return f"({test} OR has({self.values_of('without')}, {self.bind(name)}))"
        return test

    def values_of(self, label: str) -> str:
        """Write the array of a run's values of a label."""
        if label in OWN_COLUMNS:
            return label
        column = "meta" if label.startswith(METADATA) else "labels"
        return f"{column}[{self.bind(label)}]"

    def bind(self, value: Any) -> str:
        """Keep a value, and give the parameter that stands for it."""
        name = f"p{len(self.values)}"
        self.values[name] = value
        return f"{{{name}:{_TYPES[type(value)]}}}"

    def add(self, test: str, value: Any) -> None:
        """Add a test, with `{}` for its value, unless that is None."""
        if value is not None:
            self.tests.append(test.format(self.bind(value)))

    def page(self, columns: list[str], before: tuple[Any, ...] | None, limit: int | None) -> str:
        """Write the clauses for the page after `before`, with the columns in descending order."""
        if before:
            values = before[-len(columns) :]
            self.tests.append(f"{columns[0]} <= {self.bind(values[0])}")
            self.tests.append(f"({', '.join(columns)}) < ({', '.join(map(self.bind, values))})")
        order = "ORDER BY " + ", ".join(f"{column} DESC" for column in columns)
        return f"{self} {order}" if limit is None else f"{self} {order} LIMIT {int(limit)}"

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self.tests)}"
