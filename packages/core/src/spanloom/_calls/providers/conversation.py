"""What the readers of WebSockets share: they find the billed turns among a socket's events."""

import time
from collections import deque
from typing import ClassVar, Protocol

from msgspec import Struct

from spanloom._calls.providers.data import Fields, append

MOST_OPEN = 1000
"""Of each thing that waits for a later event, which a server may never send."""
_LONGEST_TRANSCRIPT = 200_000


class Turn(Struct, eq=False):
    """One billed call on a socket. `api`, `request` and `reply` are what `ModelCall` reads."""

    api: str
    request: Fields
    sender: object
    """Whose call it is. The reader only passes this on."""
    reply: Fields = {}
    http_status: int = 200
    is_whole: bool = False
    is_interrupted: bool = False
    missing: str | None = None
    """Why the reply's usage may not be all."""
    first_token_at: float | None = None

    def note_token(self) -> None:
        if self.first_token_at is None:
            self.first_token_at = time.perf_counter()


class Observer(Protocol):
    """Is told what a conversation finds."""

    def turn_requested(self, turn: Turn) -> None:
        """The program is about to ask for a turn. This may raise, to refuse it."""

    def input_offered(self, sender: object) -> None:
        """The program is about to send what may make the server start a turn. This may raise."""

    def turn_started(self, turn: Turn) -> None:
        """The server has started a turn by itself."""

    def turn_ended(self, turn: Turn) -> None: ...

    def usage_missed(self, turn: Turn) -> None:
        """The socket has closed, and the server may have billed a turn that it never reported."""

    def tool_called(self, turn: Turn, call_id: str, name: str, arguments: object) -> None: ...

    def tool_answered(self, sender: object, call_id: str, output: object) -> None: ...


class Conversation:
    """Reads one socket's events. It keeps only what its unfinished turns need."""

    session_name: ClassVar[str | None] = None
    """None if the turns have nothing to do with each other."""

    def __init__(self, url: str, observer: Observer, opener: object) -> None:
        self.url = url
        self.observer = observer
        self.sender = opener
        """Who sent the latest input, and so pays for a turn that the server starts."""
        self._inputs: deque[tuple[object, Fields]] = deque(maxlen=MOST_OPEN)

    @staticmethod
    def recognizes(event: Fields) -> bool:
        """Whether the event shows that the socket speaks this protocol."""
        raise NotImplementedError

    def read_sent(self, event: Fields, sender: object) -> None:
        """Read an event that is about to be sent. If the observer raises, it will not be."""
        raise NotImplementedError

    def read_received(self, event: Fields) -> None:
        raise NotImplementedError

    def close(self, is_clean: bool) -> None:
        """End the open turns. If `is_clean`, all that the server sent has been read."""
        raise NotImplementedError

    def add_input(self, sender: object, item: Fields) -> None:
        self._inputs.append((sender, item))

    def inputs_of(self, sender: object) -> list[Fields]:
        """Return what `sender` has added since its last turn. Others' words stay theirs."""
        return [item for owner, item in self._inputs if owner == sender]

    def drop_inputs_of(self, sender: object) -> None:
        others = [each for each in self._inputs if each[0] != sender]
        self._inputs = deque(others, maxlen=MOST_OPEN)


def add_words(holder: Fields, key: str, piece: object) -> None:
    """Add a piece to a transcript, which is cut if it never ends."""
    size = len(holder.get(key) or "")
    if size < _LONGEST_TRANSCRIPT:
        append(holder, key, piece)
        if len(holder.get(key) or "") >= _LONGEST_TRANSCRIPT:
            append(holder, key, "<cut>")
