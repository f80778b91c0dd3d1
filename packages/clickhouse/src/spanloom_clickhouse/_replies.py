"""The index of response ids, which finds the copies of a call in other runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from spanloom import Event
from spanloom.stores import Sighting, copy_marks, sightings_in, without_copy_marks
from spanloom_clickhouse._database import THESE, Database, in_pieces

_COLUMNS = "run, span, reply, started_at, ended_at, witness, input_tokens, output_tokens, trust"
# A witness sees each call once, so an id that only one has seen has no copies. 0 may be several.
_CONTESTED = f"""SELECT DISTINCT {_COLUMNS} FROM spanloom_replies WHERE reply IN (
    SELECT reply FROM spanloom_replies
    WHERE reply IN (SELECT reply FROM spanloom_replies WHERE {THESE}) GROUP BY reply
    HAVING min(run) != max(run) AND (min(witness) != max(witness) OR max(witness) = 0)
) AND started_at <= (SELECT max(ended_at) FROM spanloom_replies WHERE {THESE})
AND ended_at >= (SELECT min(started_at) FROM spanloom_replies WHERE {THESE})"""


def append(db: Database, events: Iterable[Event], edition: int) -> set[str]:
    """Index these events. Returns the ids of the runs whose bills they may change."""
    sightings = list(sightings_in(events))
    db.append("replies", [(*each, edition) for each in sightings])
    return rivals(db, list({each.run_id for each in sightings}))


def rivals(db: Database, run_ids: Sequence[str]) -> set[str]:
    """Find the runs whose bills may depend on these runs' calls, and the reverse."""
    found = set()
    for sightings in _contested(db, run_ids).values():
        found |= {each.run_id for each in sightings}
    return found


def _contested(db: Database, run_ids: Sequence[str]) -> dict[str, set[Sighting]]:
    """Find each run's sightings that may have a copy, and those copies."""
    found: defaultdict[str, set[Sighting]] = defaultdict(set)
    for some in in_pieces(run_ids):
        sightings = [Sighting(*row) for row in db.rows(_CONTESTED, ids=some)]
        by_reply = defaultdict(list)
        for each in sightings:
            by_reply[each.reply].append(each)
        wanted = set(some)
        for own in sightings:
            if own.run_id in wanted:
                found[own.run_id].update(
                    other
                    for other in by_reply[own.reply]
                    if other.started_at <= own.ended_at and own.started_at <= other.ended_at
                )
    return {run_id: near for run_id, near in found.items() if len(near) > 1}


def last_scanned(db: Database) -> str:
    """Give the id after which the runs of format 2 do not have their replies indexed yet."""
    return str(db.rows("SELECT max(last) FROM spanloom_scans")[0][0])


def with_copy_marks(db: Database, runs: dict[str, list[Event]]) -> dict[str, list[Event]]:
    """Mark the calls that other runs pay for. Release 0.2 stored such marks."""
    if not db.is_upgraded:
        return runs
    contested = _contested(db, list(runs))
    marked = {}
    for run_id, events in runs.items():
        facts = without_copy_marks(events)
        if len(facts) < len(events) and run_id > last_scanned(db):
            facts = events
        marks = copy_marks(contested.get(run_id, ()), run_id, events[0].project) if events else []
        marked[run_id] = [*facts, *marks]
    return marked
