"""The exporters that a run goes to by default."""

import functools
from collections.abc import Iterable

from spanloom._export.exporter import Exporter
from spanloom._export.routing import exporter_for
from spanloom._schema.sinks import TraceSink
from spanloom._settings import settings, watchers

# An exporter lives only while something holds it, and these will be needed again.
_latest: tuple[Exporter, ...] = ()


@functools.cache
def relay() -> Exporter | None:
    """Under `spanloom record`, this takes the store's place."""
    if watchers.recorder is None:
        return None
    from spanloom._stores.relay import Relay

    return _process_wide([Relay(watchers.recorder.folder)])[0]


def _process_wide(targets: Iterable[TraceSink | str]) -> tuple[Exporter, ...]:
    exporters = tuple(map(exporter_for, targets))
    for exporter in exporters:
        exporter.is_process_wide = True
    return exporters


def _is_kept(run_id: str, is_sampled: bool) -> bool:
    """The luck is in the id, so that processes with one rate agree on a run."""
    rate = settings.current.sample_rate
    return rate >= 1 or (0 if is_sampled else int(run_id[-13:], 16) / 16**13) < rate


def draw(run_id: str, is_sampled: bool) -> tuple[Exporter, ...]:
    """Where a run that starts now goes, with the luck of sampling."""
    global _latest
    targets: list[TraceSink | str] = [each.store for each in watchers.active]
    if settings.only_watchers_record() or not _is_kept(run_id, is_sampled):
        return tuple(map(exporter_for, targets))
    _latest = _process_wide(settings.default_targets() + targets)
    return (first, *_latest) if (first := relay()) else _latest


def for_earlier_run() -> tuple[Exporter, ...]:
    """Where a run may be that is not the caller's. Neither sampling nor a recording applies."""
    global _latest
    watching = tuple(exporter_for(each.store) for each in watchers.active)
    if settings.only_watchers_record():
        return watching
    store = [watchers.recorder.uri] if watchers.recorder else []
    _latest = _process_wide([*store, *settings.default_targets()])
    return tuple(dict.fromkeys(_latest + watching))
