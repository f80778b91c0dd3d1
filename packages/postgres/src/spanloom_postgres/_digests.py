"""The tables that make lists, search and sums quick. They are filled when someone needs them."""

from datetime import datetime

import msgspec

from spanloom.stores import Aggregate, digest
from spanloom_postgres import _reading, _writing
from spanloom_postgres._database import Db

_RUNS_AT_ONCE = 50
_SUMMED = Aggregate.__struct_fields__[3:]


def refresh(db: Db, running_too: bool) -> bool:
    """Whether more may be left. A run that is locked is being written, or refreshed by another."""
    _writing.hold_off_erasing(db)
    runs = db.execute(
        "SELECT key, id FROM spanloom.runs WHERE stale AND (%s OR status != 'running')"
        " LIMIT %s FOR UPDATE SKIP LOCKED",
        [running_too, _RUNS_AT_ONCE],
    ).fetchall()
    if not runs:
        return False
    digests = {key: digest(_reading.events(db, run_id)) for key, run_id in runs}
    for table in "summaries", "words", "figures":
        db.execute(f"DELETE FROM spanloom.{table} WHERE run = ANY(%s)".encode(), [list(digests)])
    _writing.put(
        db,
        "INSERT INTO spanloom.summaries SELECT * FROM unnest(%b::bigint[], %b::bytea[])",
        [(key, msgspec.json.encode(made.summary)) for key, made in digests.items()],
    )
    _writing.put(
        db,
        "INSERT INTO spanloom.words SELECT run, array_to_tsvector(string_to_array(body, ' '))"
        " FROM unnest(%b::bigint[], %b::text[]) AS given (run, body)",
        [(key, " ".join(made.words)) for key, made in digests.items()],
    )
    with db.cursor().copy("COPY spanloom.figures FROM STDIN") as copy:
        for key, made in digests.items():
            for by, each in made.figures:
                name = None if each.key is None else each.key.encode()
                sums = (getattr(each, field) for field in _SUMMED)
                copy.write_row((key, by, each.last_at, made.summary.project, name, *sums))
    db.execute("UPDATE spanloom.runs SET stale = false WHERE key = ANY(%s)", [list(digests)])
    return len(runs) == _RUNS_AT_ONCE


def aggregate(
    db: Db,
    by: str,
    project: str | None,
    since: datetime | None,
    until: datetime | None,
    seconds: int | None,
) -> list[Aggregate]:
    if "\0" in (project or ""):
        return []
    tests = {"kind = %s": by, "project = %s": project, "at >= %s": since, "at < %s": until}
    given = {test: value for test, value in tests.items() if value is not None}
    sums = ", ".join(
        f"sum({n})" if n in ("duration_ms", "known_usd") else f"sum({n})::bigint" for n in _SUMMED
    )
    sql = (
        f"SELECT key, date_bin(%s::integer * interval '1 s', at, 'epoch'), max(at), {sums}"
        f" FROM spanloom.figures WHERE {' AND '.join(given)} GROUP BY 1, 2"
    )
    db.execute("SET LOCAL timezone = 'UTC'")
    found = db.execute(sql.encode(), [seconds, *given.values()])
    return [Aggregate(None if key is None else key.decode(), *rest) for key, *rest in found]
