"""The messages that one trace has converted so far."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import msgspec

from spanloom._schema.shared import Shared
from spanloom._values.formats import MessageFormat, fingerprint

LONG_CONVERSATION = 12
"""From this many messages, comparing them in bulk is quicker than a key for each."""
_MAX_BYTES = 32_000_000
_MAX_CONVERSATIONS = 4
_MAX_LEADING = 3


class Conversation(msgspec.Struct, eq=False):
    """Messages that were recorded in this order. The app may have changed them in place since."""

    format: MessageFormat
    originals: list[Any] = []
    """Copies of their fields, which Python compares without a call for each."""
    messages: list[Any] = []

    def add(self, item: Any, message: Any) -> None:
        """A message that is not plain data is left out, and with it all that follow."""
        try:
            if (names := self.format._fields) is None:
                original, copy = item, msgspec.to_builtins(item)
            else:
                original = vars(item)
                read = {name: original[name] for name in names if name in original}
                copy = original | msgspec.to_builtins(read)
            if type(message) is Shared and copy == original:
                self.originals.append(copy)
                self.messages.append(message)
        except Exception:
            return


class MessageCache(defaultdict[MessageFormat, dict[Hashable, Shared]]):
    """It empties itself when it grows large."""

    def __init__(self) -> None:
        super().__init__(dict)
        self._bytes = 0
        self._conversations: dict[Conversation, None] = {}

    def clear(self) -> None:
        super().clear()
        self._bytes, self._conversations = 0, {}

    def add(self, message_format: MessageFormat, key: Hashable, message: Shared, size: int) -> None:
        if self._bytes > _MAX_BYTES:
            self.clear()
        self[message_format][key] = message
        self._bytes += size

    def take_conversation(
        self, of: MessageFormat, items: list[Any]
    ) -> tuple[int, Conversation | None]:
        """Where in `items` a conversation begins that they repeat, or a new one, and that one.

        The first message is left out of a new one: a system prompt may change with each call, and
        a graph's state has none. No other thread gets the conversation until `keep`.
        """
        if of._fields is None and of.key is not fingerprint:
            return 0, None
        try:
            now = items if of._fields is None else list(map(vars, items))
            for each in reversed(self._conversations.copy()):
                seen = each.originals.copy()
                if each.format is of and seen[0] in now[:_MAX_LEADING]:
                    start = now.index(seen[0])
                    if now[start : start + len(seen)] == seen[: len(now) - start]:
                        is_free = self._conversations.pop(each, False) is None
                        return start, each if is_free and len(each.originals) == len(seen) else None
        except Exception:
            return 0, None
        return 1, Conversation(of)

    def keep(self, conversation: Conversation) -> None:
        conversations = self._conversations
        if conversation.messages:
            conversations[conversation] = None
        if len(conversations) > _MAX_CONVERSATIONS:
            conversations.pop(next(iter(conversations.copy())), None)
