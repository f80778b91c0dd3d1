"""Find and load runs, within the caller's transaction."""

import functools
from typing import Any

import msgspec

from spanloom import Event, RunSummary
from spanloom.stores import RunQuery, Unpacker, match_run, with_values, words_in
from spanloom_postgres._database import Db

_PAGE = 500
_decode_event = msgspec.json.Decoder(Event).decode
_decode_summary = msgspec.json.Decoder(RunSummary).decode

_RESUMED = """
    SELECT this.id, earlier.id FROM spanloom.runs this
    JOIN spanloom.threads mine ON mine.run = this.key AND mine.resumed
    JOIN LATERAL (
        SELECT runs.id, paused FROM spanloom.threads JOIN spanloom.runs ON runs.key = threads.run
        WHERE threads.key = mine.key AND runs.project = this.project
            AND (runs.started_at, runs.id) < (this.started_at, this.id)
        ORDER BY runs.started_at DESC, runs.id DESC LIMIT 1
    ) earlier ON earlier.paused
    WHERE this.id = ANY(%s)
"""


def events(db: Db, run_id: str, content: bool = True) -> list[Event]:
    """Content is part of each row, so it is never left out."""
    bodies = db.execute(
        "SELECT body FROM spanloom.events JOIN spanloom.runs ON key = run WHERE runs.id = %s",
        [run_id.replace("\0", "")],
        binary=True,
    ).fetchall()
    if not bodies:
        return []
    texts = db.execute(
        "SELECT hash, body FROM spanloom.runs JOIN spanloom.run_texts ON key = run"
        " JOIN spanloom.texts USING (hash, project) WHERE runs.id = %s",
        [run_id],
        binary=True,
    )
    unpack = Unpacker({name.hex: body for name, body in texts}.get).unpack
    return [with_values(_decode_event(body), unpack) for (body,) in bodies]


def search(db: Db, query: RunQuery) -> list[RunSummary]:
    found: list[RunSummary] = []
    if "\0" in f"{query.project}{query.id_prefix}{query.before and query.before[1]}":
        return found
    before, size = query.before, min(query.limit or _PAGE, _PAGE)
    while len(found) != query.limit:
        page = _candidates(db, query, before, size)
        for run_id, _, body in page:
            known = body and _decode_summary(body)
            load = functools.partial(events, db, run_id)
            if len(found) != query.limit and (run := match_run(query, known, load)):
                found.append(run)
        if len(page) < size:
            break
        before, size = (page[-1][1], page[-1][0]), _PAGE
    resumed = dict(db.execute(_RESUMED, [[run.id for run in found]]).fetchall())
    for run in found:
        run.resumes = resumed.get(run.id)
    return found


def _candidates(db: Db, query: RunQuery, before: Any, size: int) -> list[Any]:
    """A superset of the matching runs, newest first."""
    status = "running" if query.status == "lost" else query.status
    words = " & ".join(f"'{word}':*" for word in words_in(query.words or ""))
    tests: dict[str, Any] = {
        "starts_with(id, %s)": query.id_prefix,
        "id >= %s": query.id_prefix,
        "id < %s": query.id_prefix and query.id_prefix + "~",
        "project = %s": query.project,
        "session_id = %s": query.session_id and query.session_id.encode(),
        "status = %s": status and status.encode(),
        "started_at >= %s": query.since,
        "started_at < %s": query.until,
        # The OFFSET makes the index find the words, and not a walk through every run's.
        "key IN (SELECT run FROM spanloom.words WHERE body @@ %s::tsquery OFFSET 0)": words,
    }
    given = {test: value for test, value in tests.items() if value}
    conditions = [*given, "(started_at, id) < (%s, %s)" if before else "true"]
    if words:
        db.execute("SET LOCAL enable_seqscan = off")
    sql = (
        "SELECT id, started_at, (SELECT body FROM spanloom.summaries WHERE run = key AND NOT stale)"
        f" FROM spanloom.runs WHERE {' AND '.join(conditions)}"
        " ORDER BY started_at DESC, id DESC LIMIT %s"
    )
    return db.execute(sql.encode(), [*given.values(), *(before or ()), size]).fetchall()
