"""What gives way when a queue is full: content first, then structure, and cost last."""

import enum
import os
from datetime import UTC, datetime

from msgspec import structs

from spanloom._safety.guard import counts
from spanloom._schema.events import LOSS, Mark
from spanloom._schema.markers import DROPPED
from spanloom._schema.span import Error, Span

MAX_BYTES = 64_000_000
BARE_EVENT_BYTES = 600
MAX_RUNS_WITH_LOSSES = 10_000
_SMALL_ATTR = 200


class Keep(enum.Enum):
    ALL = enum.auto()
    BARE = enum.auto()
    NOTHING = enum.auto()


def what_to_keep(queued_bytes: int, ended: Span | None) -> Keep:
    """`ended` is the span, if the event is an end. It holds all that a start does."""
    if queued_bytes < MAX_BYTES:
        return Keep.ALL
    if ended is None:
        room = 1.1
    else:
        room = 1.5 if ended.kind == "model" or ended.parent_id is None else 1.3
    return Keep.BARE if queued_bytes < MAX_BYTES * room else Keep.NOTHING


def bare(span: Span) -> Span:
    return structs.replace(
        span,
        input=None if span.input is None else DROPPED,
        output=None if span.output is None else DROPPED,
        error=span.error and Error(span.error.type, DROPPED),
        attrs={key: value for key, value in span.attrs.items() if _is_small(value)},
    )


def _is_small(value: object) -> bool:
    return (
        len(value) < _SMALL_ATTR if isinstance(value, str) else not isinstance(value, list | dict)
    )


class LossLedger:
    """Counts what each run has lost, until a mark can tell the run."""

    def __init__(self) -> None:
        self._runs: dict[tuple[str, str], dict[str, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, run_id: str, project: str, kept: Keep, ended: Span | None) -> None:
        lost = ["contents"] if kept is Keep.BARE else ["events"]
        counts[f"dropped_{lost[0]}"] += 1
        if kept is Keep.NOTHING and ended is not None and ended.kind == "model":
            lost.append("calls")
        self.carry(run_id, project, dict.fromkeys(lost, 1))

    def carry(self, run_id: str, project: str, lost: dict[str, int]) -> None:
        """Note losses that the process has counted already."""
        if (run_id, project) in self._runs or len(self._runs) < MAX_RUNS_WITH_LOSSES:
            tally = self._runs.setdefault((run_id, project), {})
            for what, count in lost.items():
                tally[what] = tally.get(what, 0) + count

    def take_marks(self) -> list[Mark]:
        runs, self._runs = self._runs, {}
        return [
            Mark(
                run_id=run_id,
                project=project,
                id=os.urandom(8).hex(),
                name=LOSS,
                at=datetime.now(UTC),
                attrs=tally,
            )
            for (run_id, project), tally in runs.items()
        ]
