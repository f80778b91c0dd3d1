"""Read a run from the tables of format 1."""

import sqlite3
from typing import Any

import msgspec

from spanloom._schema.events import Event, Mark, RunInfo, SpanEnd, SpanStart, to_time
from spanloom._schema.span import Billing, Error, Span, Usage
from spanloom._stores.texts import Unpacker

_TYPES = {"billing": Billing, "error": Error, "run_info": RunInfo}


def events(db: sqlite3.Connection, run: int) -> list[Event]:
    [(run_id, project)] = db.execute("SELECT id, project FROM old_runs WHERE key = ?", (run,))
    linked = "SELECT hash, body FROM old_run_texts JOIN old_texts ON key = text WHERE run = ?"
    unpack = Unpacker({name.hex(): body for name, body in db.execute(linked, (run,))}.get).unpack

    def value(column: str, cell: Any) -> Any:
        if column in ("at", "started_at"):
            return to_time(cell)
        if column in _TYPES:
            return msgspec.json.decode(cell, type=_TYPES[column])
        return unpack(msgspec.json.decode(cell)) if column in ("attrs", "input", "output") else cell

    def rows(table: str) -> list[dict[str, Any]]:
        cursor = db.execute(f"SELECT * FROM {table} WHERE run = ?", (run,))
        names = [column[0] for column in cursor.description]
        pairs = (list(zip(names, row, strict=True))[1:] for row in cursor)
        return [{name: value(name, c) for name, c in row if c is not None} for row in pairs]

    found: list[Event] = [Mark(run_id=run_id, project=project, **row) for row in rows("old_marks")]
    for row in rows("old_spans"):
        cls, info = SpanEnd if row.pop("ended") else SpanStart, row.pop("run_info", None)
        tokens = [row.pop(name) for name in Usage.__struct_fields__ if name in row]
        span = Span(**row, usage=Usage(*tokens) if tokens else None)
        found.append(cls(run_id=run_id, project=project, span=span, run=info))
    return found
