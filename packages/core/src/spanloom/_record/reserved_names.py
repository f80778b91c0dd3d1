"""Keep an app's events and attributes from being taken for Spanloom's own, by renaming them."""

from collections.abc import Mapping
from typing import Any

from spanloom._schema.attrs import Attr
from spanloom._schema.records import ExchangeRecord, is_reserved_name

_PREFIX = "app."
# These change how a whole run is read. Other keys of ours only describe the span that has them.
_RESERVED_ATTRS = frozenset({Attr.REMOTE_PARENT, Attr.ORCHESTRATOR, Attr.PHRASES})
# To us, a model call that has an operation generates no text.
_OPERATIONS = ("embeddings", "compaction", "image_generation", "speech", "transcription")


def mark_name(name: str, actor: str) -> str:
    """Of our own marks, only a client's traffic comes this way."""
    is_traffic = name == ExchangeRecord.MARK and actor == "client"
    return _PREFIX + name if is_reserved_name(name) and not is_traffic else name


def app_attrs(attrs: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """The attributes that an app has given a span of this kind."""
    reserved = _RESERVED_ATTRS
    operation = attrs.get(Attr.OPERATION)
    if kind == "model" and not (isinstance(operation, str) and operation in _OPERATIONS):
        reserved |= {Attr.OPERATION}
    return {_PREFIX + key if key in reserved else key: value for key, value in attrs.items()}
