"""The results of a batch: which downloads may hold them, and the billed replies in one."""

import re
from collections.abc import Iterator

from msgspec import Struct

from spanloom._calls.providers.data import Fields, count, fields, objects, parse_json, text

LONGEST_LINE = 64_000_000
_MOST_FILES = 10_000
_DOWNLOADS = re.compile(
    r"/files/(?P<file>[^/]+)(?:/content|:download)$|/messages/batches/(?P<batch>[^/]+)/results$"
    r"|(?<!/messages)/batches/(?P<status>[^/:]+)$"
)
_OPENAI_APIS = {
    "chat.completion": "chat",
    "text_completion": "completions",
    "response": "responses",
    "list": "embeddings",
}

_batch_of_file: dict[str, str] = {}
"""A file's URL does not name its batch. The batch's status, which a program reads first, does."""


class Result(Struct, frozen=True):
    """One billed reply. Its `api` and `body` are what `ModelCall` reads."""

    api: str
    body: Fields
    label: str | None = None
    """What the program called the request."""
    id: str | None = None
    """For a reply that has none of its own."""
    model: str | None = None
    """For a reply that names none."""


UNREADABLE = Result("unknown", {})


def may_be_results(method: str, path: str) -> bool:
    """Whether the request may fetch a batch's results or its status. Only the reply can tell."""
    return method == "GET" and _DOWNLOADS.search(path) is not None


class ResultsReader:
    """Reads a download piece by piece, and holds one line at a time."""

    def __init__(self, path: str) -> None:
        found = _DOWNLOADS.search(path)
        named = found.groupdict() if found else {}
        self.batch_id = named.get("batch") or _batch_of_file.get(named.get("file") or "")
        self.is_results: bool | None = True if self.batch_id else None
        """None until the first line has told."""
        self._is_status = bool(named.get("status"))
        self._line = bytearray()
        self._is_too_long = False

    def read(self, piece: bytes) -> Iterator[Result]:
        *ended, rest = [piece] if self._is_status else piece.split(b"\n")
        for part in ended:
            self._add(part)
            yield from self.end_line()
        self._add(rest)

    def _add(self, part: bytes) -> None:
        if self.is_results is None and not self._line and part.lstrip()[:1] not in b"{":
            self.is_results = False
        if self.is_results is False or self._is_too_long:
            return
        self._line += part
        if len(self._line) > LONGEST_LINE:
            self._is_too_long = True
            self._line.clear()

    def end_line(self) -> list[Result]:
        """Read the line that is held. The last one of a download needs no line break."""
        line = bytes(self._line)
        self._line.clear()
        if self._is_too_long:
            self._is_too_long = False
            self.is_results = True
            return [UNREADABLE]
        if not line.strip():
            return []
        parsed = fields(parse_json(line))
        results = self._read_status(parsed) if self._is_status else _results_in(parsed)
        if self.is_results is None:
            self.is_results = results is not None
        if results is None:
            return [UNREADABLE] if self.is_results else []
        return results

    def _read_status(self, status: Fields) -> list[Result] | None:
        """Note the batch's file. Gemini gives the results of a small batch here instead."""
        batch_id = text(status.get("id") or status.get("name"))
        about = fields(status.get("metadata"))
        output = fields(about.get("output"))
        file = text(status.get("output_file_id") or output.get("responsesFile"))
        if file and batch_id:
            if len(_batch_of_file) >= _MOST_FILES:
                _batch_of_file.clear()
            _batch_of_file[file.removeprefix("files/")] = batch_id
        inline = output.get("inlinedResponses") or output.get("inlinedEmbedContentResponses")
        if not inline:
            return None
        self.batch_id = batch_id
        model = (text(about.get("model")) or "").removeprefix("models/") or None
        results = []
        for entry in objects(fields(inline).get("inlinedResponses")):
            if "error" not in entry:
                results += _gemini_result(entry, model) or [UNREADABLE]
        return results


def _results_in(line: Fields) -> list[Result] | None:
    """None if it is no result of a batch. A request that failed is not billed, and gives none."""
    if "custom_id" in line and "result" in line:
        return _anthropic_result(line)
    if "custom_id" in line and ("response" in line or "error" in line):
        return _openai_result(line)
    return _gemini_result(line, None)


def _anthropic_result(line: Fields) -> list[Result]:
    result = fields(line["result"])
    if result.get("type") in ("errored", "canceled", "expired"):
        return []
    return [Result("anthropic", fields(result.get("message")), text(line["custom_id"]))]


def _openai_result(line: Fields) -> list[Result]:
    response = fields(line.get("response"))
    if not response or count(response.get("status_code")) >= 400:
        return []
    body = fields(response.get("body"))
    if str(body.get("id")).startswith("modr-"):
        return []
    api = _OPENAI_APIS.get(str(body.get("object")), "chat" if "choices" in body else "unknown")
    return [Result(api, body, text(line["custom_id"]), text(line.get("id")))]


def _gemini_result(line: Fields, model: str | None) -> list[Result] | None:
    body = fields(line.get("response")) or line
    label = text(line.get("key")) or text(fields(line.get("metadata")).get("key"))
    if "usageMetadata" in body and "embedding" not in body:
        return [Result("gemini", body, label, model=model)]
    if "embedding" in fields(line.get("response")):
        return [Result("gemini-embeddings", body, label, model=model)]
    has_failed = "key" in line and ("error" in line or "status" in line)
    return [] if has_failed else None
