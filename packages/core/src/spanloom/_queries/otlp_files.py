"""Files in the JSON of OpenTelemetry, Tempo or Jaeger, which spanloom-otel reads."""

import os
import re
from pathlib import Path

from spanloom._plugins import uris
from spanloom._plugins.registry import extensions
from spanloom._schema.errors import StoreError
from spanloom._schema.queries import RunQuery
from spanloom._schema.sinks import Store
from spanloom._stores.files import naming_the_file
from spanloom._stores.memory import MemorySink

# The first key of a request or an export, before any value that could hold such a text.
_OPENING = re.compile(
    rb'[^"]*"(resource_?(spans|logs|metrics)|batches|trace|result|data|traceID)"', re.IGNORECASE
)


def otlp_file(location: str) -> Path | None:
    if not ((path := uris.file_of(uris.normalize(location))) and os.path.isfile(path)):
        return None
    with naming_the_file(Path(path)), open(path, "rb") as file:
        head = file.read(1000)
    is_json = path.lower().endswith(".json") and not head.startswith((b"SQLite", b'{"type"'))
    return Path(path) if is_json or _OPENING.match(head) else None


def read_otlp(path: Path, target: Store) -> tuple[Store, str | None]:
    """The file's runs, and what was wrong with the spans that are left out."""
    if not (receivers := extensions("otlp")):
        raise StoreError(f"{path} is read as OpenTelemetry's JSON, which needs spanloom-otel")

    def project_of(run_id: str) -> str | None:
        return next((r.project for r in target.search(RunQuery(id_prefix=run_id, limit=1))), None)

    with naming_the_file(path):
        batch = receivers[0].read_file(path)
    runs = MemorySink(max_runs=None)
    for events in batch.events(project_of):
        runs.emit(events)
    return runs, batch.fault
