"""Read back what a test has recorded."""

import subprocess
import textwrap
from pathlib import Path

import pytest

import spanloom
from spanloom.adapter import open_span
from spanloom.testing import outline


def all_runs():
    """Oldest first."""
    return [spanloom.get_run(each.id) for each in reversed(spanloom.search_runs(limit=None))]


def only_run():
    [run] = all_runs()
    return run


def spans(run, kind=None, name=None):
    return [s for s in run.spans if kind in (None, s.kind) and name in (None, s.name)]


def span(run, kind=None, name=None):
    [found] = spans(run, kind, name)
    return found


def assert_tree(run, expected, ordered=True):
    assert outline(run, ordered=ordered) == textwrap.dedent(expected).strip()


def assert_billed(provider, *runs):
    """The runs hold each call in the provider's ledger once, with its tokens and dollars."""
    calls = [call for run in runs for call in spans(run, "model")]
    assert provider.ledger
    assert sorted((c.model, c.usage.input_tokens, c.usage.output_tokens) for c in calls) == sorted(
        (entry.model, entry.tokens.input, entry.tokens.output) for entry in provider.ledger
    )
    assert sum(run.cost_usd for run in runs) == pytest.approx(provider.billed)
    assert all(run.cost_complete for run in runs)


def stored_bytes():
    """Everything in the test's folder but its programs, read by another process.

    Closing a database file in this one would release SQLite's locks on it.
    """
    spanloom.flush()
    files = [path for path in Path().rglob("*") if path.is_file() and path.suffix != ".py"]
    return subprocess.check_output(["cat", *files], stdin=subprocess.DEVNULL)


def record_call(model="gpt-5", usage=None, **ending):
    """A model call as an adapter reports it. On gpt-5 the default usage costs $0.00225."""
    usage = usage or spanloom.Usage(1000, 100)
    open_span("model", model, model=model).end(usage=usage, **ending)
