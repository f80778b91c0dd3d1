"""The one channel of each sink or URI. A channel lives while a run, a setting or work holds it."""

import functools
import weakref
from collections.abc import Callable

from spanloom._pipeline.channel import Channel
from spanloom._plugins import uris
from spanloom._safety.forking import ForkLock, alive, in_forked_child
from spanloom._schema.sinks import TraceSink

_channels: "weakref.WeakValueDictionary[object, Channel]" = weakref.WeakValueDictionary()
_lock = ForkLock()


def channel_for(target: TraceSink | str) -> Channel:
    """A URI is opened later, off the caller's thread."""
    if isinstance(target, str):
        return _channel_for_uri(target)
    return _channel(id(target), f"the sink {type(target).__name__}", lambda: target)


# With a handler for each request, the store would otherwise be opened for each.
@functools.lru_cache(maxsize=16)
def _channel_for_uri(uri: str) -> Channel:
    return _channel(uri, uris.shown(uri), functools.partial(uris.open_sink, uri))


def _channel(key: object, name: str, open_sink: Callable[[], TraceSink]) -> Channel:
    with _lock:
        return _channels.setdefault(key, Channel(name, open_sink))


def used_channels() -> list[Channel]:
    return [channel for channel in alive(_channels) if channel.used]


def _leave_backlogs_to_parent() -> None:
    for channel in alive(_channels):
        channel.start_afresh()


in_forked_child(_leave_backlogs_to_parent)
