"""One recording or replay: it decides each request, whichever process or proxy that comes from."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

from msgspec import structs

from spanloom import Span
from spanloom.traffic import Exchange
from spanloom_replay._cost_limit import CostLimit
from spanloom_replay._playback.gate import Permissions, ToolGate
from spanloom_replay._playback.message_pool import MessagePool
from spanloom_replay._playback.player import ModelChange, Player
from spanloom_replay._playback.tools import ToolResults
from spanloom_replay._process.providers import base_of
from spanloom_replay._protocol import (
    Abilities,
    Decision,
    DivergenceError,
    ProcessSettings,
    ToolCall,
    ToolResult,
)
from spanloom_replay._recordings.calls import is_model_call

_BASE_URL = re.compile(r"(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_BASE|API_URL)")


def refusal(status: int, message: str) -> Exchange:
    """Make an answer of our own, which clients do not retry."""
    error = {"type": "error", "error": {"type": "spanloom", "message": message}}
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    reply = json.dumps(error).encode()
    return Exchange(method="", url="", status=status, headers=headers, reply=reply, ending="whole")


class _Tools(NamedTuple):
    """The parts of a replay that keep tools from running."""

    permissions: Permissions
    gate: ToolGate
    results: ToolResults

    @classmethod
    def of(cls, player: Player, permissions: Permissions) -> Self:
        history = player.tool_history
        gate = ToolGate(history, permissions)
        return cls(permissions, gate, ToolResults(player, history, permissions))


class Session:
    """Decides each request and tool call of one recording or replay.

    Without a player, all traffic goes to the providers. Without `permissions`, all tools run. What
    processes may ask of it is described in `SessionProtocol`.
    """

    def __init__(
        self,
        player: Player | None = None,
        *,
        permissions: Permissions | None = None,
        model: str | None = None,
        limit: CostLimit | None = None,
    ) -> None:
        self.player = player
        self._limit = limit
        self._tools = _Tools.of(player, permissions) if player and permissions else None
        self._live_senders: dict[str, Abilities] = {}
        """For each live request whose reply is still to be checked, what its sender intercepts."""
        self._is_tool_running = False
        """Whether a tool has been let run since the last request."""
        self.change = ModelChange(model, player.later) if player and model else None
        self._lock = threading.RLock()
        self._pool = MessagePool()
        self._exchanges: dict[str, Exchange] = {}
        self._by_span: dict[str | None, dict[str, None]] = {}
        self._asking_spans: set[str | None] = set()
        self.replayed: set[str] = set()
        """The ids of the exchanges that were answered from the recording."""
        self.changed: set[str] = set()
        """The ids of the spans whose calls went to another model."""
        self.divergence: str | None = None
        self.blocked: str | None = None
        with contextlib.suppress(DivergenceError), self._deciding():
            if self._tools:
                self._tools.gate.check_start()

    @property
    def is_offline(self) -> bool:
        return self.player is not None and not self.player.goes_live

    @property
    def terms(self) -> ProcessSettings:
        """How each Python process is to take part."""
        recorded = self.player.recorded.exchanges if self.player else []
        named = (os.environ.get(name, "") for name in os.environ if _BASE_URL.fullmatch(name))
        bases = {base_of(each.url) for each in recorded} | {base_of(f"{url}/") for url in named}
        return ProcessSettings(
            asks_first=bool(self.player or self._limit),
            is_offline=self.is_offline,
            answers_tools=self._tools is not None,
            is_replay=self.is_offline or self._tools is not None,
            bases=tuple(sorted(filter(None, bases))),
        )

    def exchanges(self) -> list[Exchange]:
        return sorted(self._exchanges.copy().values(), key=lambda each: each.started_at)

    def sent_in(self, span_id: str | None) -> list[Exchange]:
        """Those that came with this span's id, or with none."""
        return [self._exchanges[each] for each in self._by_span.get(span_id, {}).copy()]

    def _add(self, exchange: Exchange) -> None:
        self._exchanges[exchange.id] = exchange
        self._by_span.setdefault(exchange.span_id, {})[exchange.id] = None

    @contextlib.contextmanager
    def _deciding(self) -> Iterator[None]:
        """Hold the lock for one decision. Once one has diverged, so do all later ones."""
        with self._lock:
            if self.divergence:
                raise DivergenceError(self.divergence)
            try:
                yield
            except DivergenceError as error:
                self.divergence = str(error)
                raise

    def decide(self, exchange: Exchange, abilities: Abilities) -> Decision:
        with self._deciding():
            self._asking_spans.add(exchange.span_id)
            asked = self._pool.compact(exchange)
            found = self.player.answer(asked) if self.player else None
            if found:
                if self._tools:
                    self._is_tool_running = self._tools.gate.check_reply(found, abilities)
                return Decision(self._replay(asked, found))
            reason = self._limit.refusal() if self._limit and is_model_call(asked) else None
            if reason:
                self.blocked = reason
                return Decision(refusal(402, reason))
            if self._tools and is_model_call(asked):
                self._tools.gate.check_live_request(asked, abilities)
                self._live_senders[exchange.id] = abilities
            decision = self.change.apply(exchange) if self.change else Decision()
            if decision.body:
                self.changed.add(exchange.span_id or "")
            return decision

    def _replay(self, asked: Exchange, found: Exchange) -> Exchange:
        for name in "status", "headers", "reply", "ending", "error":
            setattr(asked, name, getattr(found, name))
        asked.ended_at = time.time()
        self.replayed.add(asked.id)
        self._add(asked)
        return structs.replace(found, request=None, body=b"")

    def keep(self, exchange: Exchange) -> None:
        """Store an exchange that was sent, and stop if its reply must not reach the program.

        It may be called while the garbage collector runs, so it takes no lock.
        """
        known = self._exchanges.get(exchange.id, exchange)
        # What a thread said of an open reply can arrive after that reply's end.
        if _progress(known) > _progress(exchange):
            return
        # The proxy goes on to fill in the exchange that it has handed over.
        if exchange.variable is None:
            exchange = self._pool.compact(exchange)
        self._add(exchange)
        if self._limit:
            self._limit.add(exchange)
        if self._tools and exchange.id in self._live_senders:
            sender = self._live_senders[exchange.id]
            try:
                self._is_tool_running = self._tools.gate.check_reply(exchange, sender)
            except DivergenceError as error:
                self.divergence = self.divergence or str(error)
                self._live_senders.pop(exchange.id, None)
                raise

    def admit_bypass(self, span_id: str | None) -> str | None:
        if self._limit is None:
            return None
        with self._lock:
            self._limit.note_bypass(span_id)
            reason = self._limit.refusal()
        self.blocked = reason or self.blocked
        return reason

    def count_cost(self, span_id: str, usd: float | None) -> None:
        if self._limit:
            with self._lock:
                self._limit.add_cost(span_id, usd)

    def count_span(self, span: Span) -> None:
        """Hand the limit a model span that has ended, unless its request passed through here."""
        if self._limit and span.id not in self._asking_spans:
            with self._lock:
                self._limit.add_unseen(span)

    def answer_tool(self, call: ToolCall) -> ToolResult | None:
        with self._deciding():
            result = self._tools.results.answer(call) if self._tools else None
            self._is_tool_running |= result is None
            return result

    def lets_run(self, name: str) -> bool:
        with self._deciding():
            return self._tools is None or self._tools.permissions.lets_run(name)

    def stop_at_tool(self, name: str, reason: str) -> None:
        with self._deciding():
            if self._tools and not self._tools.permissions.lets_run(name):
                raise self._tools.permissions.stop_at_tool(name, reason)
            self._is_tool_running = True

    def check_program(self, obstacle: str, is_certain: bool) -> None:
        """Stop, unless a program that cannot join may run.

        A tool that may run may start what it likes. A program in another language is taken for a
        helper, such as git, unless the recording has traffic from one.
        """
        with self._deciding():
            if self._tools is None or self.player is None or self._is_tool_running:
                return
            if is_certain or self.player.recorded.has_outsiders_traffic:
                raise DivergenceError(self._tools.permissions.refusal_of_program(obstacle))

    def note(self, text: str) -> None:
        if self.player:
            self.player.note_once(text)

    def stop(self, reason: str) -> None:
        with self._deciding():
            raise DivergenceError(reason)

    @property
    def problem(self) -> str | None:
        """How the program, which has ended, differed from its recording."""
        if self.divergence or not self.player or self.player.matched == self.player.total:
            return self.divergence
        return f"only {self.player.matched} of {self.player.total} recorded requests were made"


def _progress(exchange: Exchange) -> tuple[int, bool]:
    return len(exchange.reply), exchange.ending == "whole"
