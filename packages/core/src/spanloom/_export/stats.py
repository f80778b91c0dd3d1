"""What this process has recorded, lost and failed at."""

from msgspec import Struct

from spanloom._export.routing import all_exporters
from spanloom._safety.guard import counts


class Stats(Struct, frozen=True):
    """This process's counts. An event that goes to two sinks is delivered, or dropped, twice."""

    events: int
    delivered_events: int
    dropped_events: int
    dropped_contents: int
    sink_errors: int
    anonymizer_failures: int
    internal_errors: int
    queued_bytes: int


def stats() -> Stats:
    """Count what this process has recorded, lost and failed at."""
    counted = {name: counts[name] for name in Stats.__struct_fields__}
    queued = sum(max(each.queue.bytes, 0) for each in all_exporters())
    return Stats(**counted | {"queued_bytes": queued})
