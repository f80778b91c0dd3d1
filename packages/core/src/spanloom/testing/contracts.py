"""What every sink and store must do, as pytest classes.

Subclass one under a name that starts with `Test`, and give it a fixture named `sink`.
"""

import random
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import structs

from spanloom._runs.assembly import assemble, summarize
from spanloom._runs.edits import TextEditor
from spanloom._schema.events import RECEIVED, Event, Mark, ResumePoint, RunInfo, SpanEnd
from spanloom._schema.queries import RunQuery
from spanloom._schema.records import LabelsRecord
from spanloom._schema.run import Run
from spanloom._schema.scores import ANY_PROJECT, score_mark
from spanloom._schema.sinks import ErasingStore, Store, TraceSink
from spanloom.testing._samples import EPOCH, sample_run

__all__ = ["ErasingStoreContract", "SinkContract", "StoreContract"]

_SECONDS = 30.0
_HEAD_START_SECONDS = 0.3


def _write(sink: TraceSink, *batches: list[Event]) -> None:
    for batch in batches:
        sink.emit(batch)
    assert sink.flush(_SECONDS) is True


def _id(number: int) -> str:
    return sample_run(number)[0].run_id


def _read(store: Store, number: int) -> Run:
    return assemble(store.events(_id(number)))


def _found(store: Store, **query: Any) -> list[int]:
    return [int(run.id, 16) for run in store.search(RunQuery(**query))]


def _replacing(old: str, new: str) -> Callable[[list[Event]], list[Event]]:
    return lambda events: list(map(TextEditor(lambda text: text.replace(old, new)).event, events))


def _rewrite_beside(
    store: Store, edit: Callable[[list[Event]], list[Event]], other: Callable[[], object]
) -> None:
    """Rewrite the first run, and start `other` during the edit. A store may make it wait."""
    started: list[Future[object]] = []

    def slow_edit(events: list[Event]) -> list[Event]:
        if not started:
            started.append(pool.submit(other))
            wait(started, _HEAD_START_SECONDS)
        return edit(events)

    with ThreadPoolExecutor(1) as pool:
        store.rewrite([_id(1)], slow_edit)
    started[0].result()


def _run_of(user_id: str, number: int, project: str = "shop") -> list[Event]:
    """Only the first and the last event name the user."""
    events = sample_run(number, project=project)
    for event in events:
        if not isinstance(event, Mark) and event.run:
            event.run = RunInfo(user_id=user_id)
    return events


def _label(number: int, **labels: Any) -> Mark:
    """As `update_run` sends it, long after the run began."""
    ids: dict[str, Any] = {"run_id": _id(number), "project": "shop", "id": "4" * 16}
    return LabelsRecord(**labels).to_mark(at=datetime.now(UTC) + timedelta(minutes=1), **ids)


def _score(number: int, project: str = ANY_PROJECT) -> Mark:
    return score_mark(project, _id(number), "thumb", True, "a remark", None)


def _minutes_until_tomorrow() -> int:
    """The number of a sample run that has not begun yet."""
    return (datetime.now(UTC) - EPOCH) // timedelta(minutes=1) + 24 * 60


class SinkContract:
    """The tests that every sink must pass. Inherit them, and add a fixture named `sink`."""

    def test_it_takes_every_kind_of_event_and_changes_none(self, sink: TraceSink) -> None:
        events = sample_run()
        _write(sink, events)
        assert events == sample_run()

    def test_it_takes_an_empty_batch_and_a_repeated_one(self, sink: TraceSink) -> None:
        _write(sink, [], sample_run(), sample_run())

    def test_it_takes_ends_without_their_starts(self, sink: TraceSink) -> None:
        _write(sink, sample_run()[-2:])

    def test_calls_may_come_from_different_threads(self, sink: TraceSink) -> None:
        _write(sink, sample_run(1))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_write, sink, sample_run(2)).result()

    def test_it_can_be_flushed_unused_and_closed_twice(self, sink: TraceSink) -> None:
        _write(sink)
        sink.close()
        sink.close()


class StoreContract(SinkContract):
    """The tests that every store must pass."""

    def test_an_empty_store_finds_nothing(self, sink: Store) -> None:
        sink.delete([_id(1)])
        assert (_found(sink), sink.events(_id(1))) == ([], [])

    def test_a_run_reads_back_whole(self, sink: Store) -> None:
        _write(sink, sample_run())
        expected = assemble(sample_run())
        assert msgspec.json.encode(_read(sink, 1)) == msgspec.json.encode(expected)
        assert sink.search(RunQuery()) == [summarize(expected)]

    def test_any_order_or_repeat_reads_back_the_same(self, sink: Store) -> None:
        for number in range(1, 11):
            events = sample_run(number) * 2
            random.Random(number).shuffle(events)
            _write(sink, *([event] for event in events))
            assert _read(sink, number) == assemble(sample_run(number))
        assert _found(sink, status="ok") == list(range(10, 0, -1))

    def test_a_span_outranks_another_tracers_copy_of_it(self, sink: Store) -> None:
        for number, count in enumerate((4, 4, 7, 7), start=1):
            ours = sample_run(number)[:count]
            ends = [event for event in sample_run(number) if isinstance(event, SpanEnd)]
            copies: list[Event] = [
                structs.replace(end, span=structs.replace(end.span, actor=RECEIVED, name="copy"))
                for end in ends
            ]
            for batch in (ours, copies) if number % 2 else (copies, ours):
                _write(sink, batch)
            assert _read(sink, number) == assemble(ours)
        assert (_found(sink, status="ok"), _found(sink, status="lost")) == ([4, 3], [2, 1])

    def test_figures_can_be_read_without_content(self, sink: Store) -> None:
        _write(sink, sample_run())
        run = assemble(sink.events(_id(1), content=False))
        whole = assemble(sample_run())
        assert (run.usage, run.cost_usd, run.span_count) == (whole.usage, whole.cost_usd, 3)

    def test_a_run_that_fell_silent_is_lost(self, sink: Store) -> None:
        _write(sink, sample_run()[:4])
        assert [span.status for span in _read(sink, 1).spans] == ["lost", "ok", "lost"]
        assert (_found(sink, status="lost"), _found(sink, status="running")) == ([1], [])

    def test_every_filter(self, sink: Store) -> None:
        _write(
            sink,
            sample_run(2, status="error"),
            sample_run(17, project="bank", question='Is the "Straße" 100% free?'),
            sample_run(1),
        )
        second = EPOCH + timedelta(minutes=2)
        assert (_found(sink), _found(sink, limit=2)) == ([17, 2, 1], [17, 2])
        assert _found(sink, id_prefix=_id(1)[:-1]) == [2, 1]
        assert (_found(sink, project="bank"), _found(sink, session_id="s2")) == ([17], [2])
        assert _found(sink, status="ok", project="shop", limit=1) == [1]
        assert (_found(sink, since=second), _found(sink, until=second)) == ([17, 2], [1])
        assert (_found(sink, text='"STRAßE" 100%'), _found(sink, text="100_")) == ([17], [])

    def test_pages_neither_overlap_nor_skip(self, sink: Store) -> None:
        _write(sink, *map(sample_run, range(1, 6)))
        last = sink.search(RunQuery(limit=2))[-1]
        assert _found(sink, before=(last.started_at, last.id), limit=2) == [3, 2]

    def test_words_are_found_by_their_beginnings_also_in_later_events(self, sink: Store) -> None:
        _write(sink, sample_run(1), sample_run(2, question="Refunded in Zürich 東京都?")[:2])
        assert _found(sink, words="zür* 'REFUND' 京都") == [2]
        assert (_found(sink, words="refund parcel"), _found(sink, words="funded")) == ([], [])
        assert _found(sink, words="way") == [1]
        _write(sink, sample_run(2))
        assert _found(sink, words="way", status="ok") == [2, 1]
        sink.delete([_id(2)])
        assert _found(sink, words="way") == [1]

    def test_sums_by_key_and_period(self, sink: Store) -> None:
        def sums(by: str, **filters: Any) -> dict[Any, tuple[int, int, int, float]]:
            return {
                (each.key, each.period and each.period.hour): (
                    each.count,
                    each.errors,
                    each.input_tokens,
                    round(each.known_usd, 9),
                )
                for each in sink.aggregate(by, **filters)
            }

        _write(sink, sample_run(1), sample_run(2, status="error"), sample_run(61, project="bank"))
        one = (1, 0, 1000, 0.011575)
        two = (2, 1, 2000, 0.02315)
        assert sums("agent", seconds=3600) == {("desk", 0): two, ("desk", 1): one}
        assert sums("project") == {("shop", None): two, ("bank", None): one}
        assert sums("model", project="bank") == {("gpt-5", None): one}
        assert sums("session", since=EPOCH + timedelta(hours=1)) == {("s61", None): one}
        assert sums("node", until=EPOCH + timedelta(minutes=2)) == {(None, None): (0, *one[1:])}

    def test_a_resume_names_the_pause_before_it_in_its_project(self, sink: Store) -> None:
        pausing = ResumePoint("key", paused=True)
        resuming = ResumePoint("key", resumed=True)
        _write(
            sink,
            sample_run(4, thread=resuming),
            sample_run(3, thread=resuming),
            sample_run(2, thread=resuming, project="bank"),
            sample_run(1, thread=pausing, status="paused"),
        )
        assert [run.resumes for run in sink.search(RunQuery())] == [None, _id(1), None, None]

    def test_deleting_a_run_spares_the_text_that_another_shares(self, sink: Store) -> None:
        _write(sink, sample_run(1), sample_run(2))
        sink.delete([_id(1)])
        assert (_found(sink), _read(sink, 2)) == ([2], assemble(sample_run(2)))
        sink.delete([_id(2)])
        _write(sink, sample_run(3))
        assert (_found(sink), _read(sink, 3)) == ([3], assemble(sample_run(3)))

    def test_rewriting_replaces_only_the_named_runs(self, sink: Store) -> None:
        _write(sink, sample_run(1), sample_run(2))
        sink.rewrite([_id(1)], lambda events: sample_run(1, question="Hello?"))
        assert (_found(sink, text="parcel"), _read(sink, 1).question) == ([2], "Hello?")

    def test_a_rewrite_keeps_what_arrives_meanwhile(self, sink: Store) -> None:
        events = sample_run()
        [mark] = [event for event in events if isinstance(event, Mark)]
        newer = structs.replace(mark, name="newer", at=mark.at + timedelta(seconds=1))
        _write(sink, [*events[:2], mark])
        rest = [*events[2:], newer, _score(1)]
        _rewrite_beside(sink, _replacing("retry", "again"), lambda: _write(sink, rest))
        assert _read(sink, 1) == assemble([*events, *rest])

    def test_a_rewrite_does_not_undo_another(self, sink: Store) -> None:
        _write(sink, sample_run())
        _rewrite_beside(
            sink,
            _replacing("parcel", "box"),
            lambda: sink.rewrite([_id(1)], _replacing("Where", "How")),
        )
        assert _read(sink, 1) == assemble(sample_run(question="How is my box?"))

    def test_a_rewrite_does_not_bring_back_a_deleted_run(self, sink: Store) -> None:
        _write(sink, sample_run())
        _rewrite_beside(sink, _replacing("parcel", "box"), lambda: sink.delete([_id(1)]))
        assert (_found(sink), sink.events(_id(1))) == ([], [])


class ErasingStoreContract(StoreContract):
    """The tests that a store must pass if it remembers what it has erased."""

    def test_what_comes_for_a_deleted_run_is_dropped(self, sink: ErasingStore) -> None:
        _write(sink, sample_run(1)[:2])
        sink.delete([_id(1)])
        _write(sink, [*sample_run(1), *sample_run(2)], [_score(1)], [_score(1, "shop")])
        assert (_found(sink), sink.events(_id(1))) == ([2], [])
        assert sink.erased([("shop", _id(1)), ("shop", _id(2))]) == {_id(1): False}

    def test_a_deleted_id_is_blocked_only_in_its_project(self, sink: ErasingStore) -> None:
        _write(sink, sample_run())
        sink.delete([_id(1)])
        _write(sink, sample_run(project="bank"), sample_run())
        assert [run.project for run in sink.search(RunQuery())] == ["bank"]

    def test_a_deleted_part_of_anothers_trace_stays_deleted(self, sink: ErasingStore) -> None:
        part = sample_run(project="bank")[1:3]
        _write(sink, sample_run(), part)
        [stored] = sink.search(RunQuery(project="bank"))
        sink.delete([stored.id])
        _write(sink, part)
        assert [run.project for run in sink.search(RunQuery())] == ["shop"]

    def test_deleted_scores_do_not_keep_their_run_out(self, sink: ErasingStore) -> None:
        _write(sink, [_score(1, "shop")])
        sink.delete([_id(1)])
        _write(sink, sample_run())
        assert _read(sink, 1) == assemble(sample_run())

    def test_a_users_earlier_runs_are_dropped_and_new_ones_stored(self, sink: ErasingStore) -> None:
        new = _minutes_until_tomorrow()
        _write(sink, _run_of("ann", 1)[:2], _run_of("bob", 2))
        assert [run.id for run in sink.delete_user("ann")] == [_id(1)]
        for events in _run_of("ann", 1)[2:-1], _run_of("ann", 3, "bank"), _run_of("ann", new):
            _write(sink, *([event] for event in events))
        assert (_found(sink), sink.events(_id(1)), sink.events(_id(3))) == ([new, 2], [], [])

    def test_a_user_without_a_stored_run_can_be_erased(self, sink: ErasingStore) -> None:
        assert sink.delete_user("ann") == []
        _write(sink, [*_run_of("ann", 1), *_run_of("bob", 2)])
        assert _found(sink) == [2]

    def test_a_late_label_takes_what_was_stored_of_its_run(self, sink: ErasingStore) -> None:
        _write(sink, sample_run(1)[:3], sample_run(2)[:3], sample_run(3))
        sink.delete_user("ann")
        _write(sink, [_label(1, user_id="ann"), _label(2, metadata={"user_id": "ann"})])
        _write(sink, sample_run(1)[3:])
        assert (_found(sink), sink.events(_id(1)), sink.events(_id(2))) == ([3], [], [])
        assert _read(sink, 3) == assemble(sample_run(3))

    def test_an_early_start_may_come_after_the_label(self, sink: ErasingStore) -> None:
        sink.delete_user("ann")
        _write(sink, [_label(1, user_id="ann")], sample_run()[-1:])
        assert (_found(sink), sink.events(_id(1))) == ([], [])

    def test_a_run_that_only_mentions_an_erased_user_stays(self, sink: ErasingStore) -> None:
        sink.delete_user("ann")
        _write(sink, _run_of("bob", 1), [_label(1, metadata={"user_id": "ann"})])
        assert _read(sink, 1).user_id == "bob"

    def test_a_user_can_be_erased_in_one_project(self, sink: ErasingStore) -> None:
        _write(sink, _run_of("ann", 1), _run_of("ann", 2, "bank"))
        sink.delete_user("ann", "shop")
        _write(sink, _run_of("ann", 3), _run_of("ann", 4, "bank"))
        assert _found(sink) == [4, 2]

    def test_only_a_run_that_did_not_go_with_its_user_is_restored(self, sink: ErasingStore) -> None:
        _write(sink, sample_run(1), _run_of("ann", 2), _run_of("ann", 3))
        sink.delete([_id(1), _id(2)])
        sink.delete_user("ann")
        runs = [("shop", _id(number)) for number in (1, 2, 3)]
        sink.restore(runs)
        _write(sink, sample_run(1), _run_of("ann", 2), sample_run(3))
        assert (_found(sink), sink.erased(runs)) == ([1], {_id(2): True, _id(3): True})

    def test_an_end_takes_over_what_was_scrubbed_in_its_start(self, sink: ErasingStore) -> None:
        events = sample_run()
        _write(sink, events[:2])
        sink.rewrite([_id(1)], _replacing("parcel", "[scrubbed]"))
        _write(sink, events, [event for event in events if isinstance(event, SpanEnd)])
        assert _read(sink, 1) == assemble(sample_run(question="Where is my [scrubbed]?"))
