"""The pytest plug-in. It does nothing for a test without its fixture or its marker."""

import contextlib
import io
import math
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from spanloom.testing import Runs

_RUNS = pytest.StashKey["Runs"]()
_MAX_COST = "spanloom_max_cost"
_MOST_SHOWN = 5


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MAX_COST}(usd): fail if the test's model calls cost more, or are unpriced."
    )


@pytest.fixture
def spanloom_runs(request: pytest.FixtureRequest) -> Iterator["Runs"]:
    """The test's own runs, with cost_usd, tools_called, handoffs, nodes_visited and findings."""
    from spanloom import testing
    from spanloom._settings.settings import is_disabled

    if is_disabled():
        pytest.fail("SPANLOOM_DISABLED is set, so this test's runs cannot be seen", pytrace=False)
    with testing.watch() as runs:
        request.node.stash[_RUNS] = runs
        yield runs
        del request.node.stash[_RUNS]


@pytest.fixture(autouse=True)
def _spanloom_max_cost(request: pytest.FixtureRequest) -> None:
    if _limit(request.node) is not None:
        request.getfixturevalue("spanloom_runs")


def _limit(item: pytest.Item) -> float | None:
    """Return the dollars that the test's marker allows, if it has one."""
    marker = item.get_closest_marker(_MAX_COST)
    if marker is None:
        return None
    match [*marker.args, *marker.kwargs.values()]:
        case [int() | float() as usd] if 0 <= usd < math.inf and set(marker.kwargs) <= {"usd"}:
            return usd
    pytest.fail(f"{_MAX_COST} takes a number of dollars, such as 0.05", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield
    limit = _limit(item)
    if limit is None:
        return
    excess = _excess(item.stash[_RUNS], limit)
    if excess:
        pytest.fail(f"{_MAX_COST}: {excess}", pytrace=False)


def _excess(runs: "Runs", limit: float) -> str | None:
    """Say why the runs do not keep to the limit, or return None if they do."""
    from spanloom._reports.formats import money

    if not runs:
        return "the test made no run, so there is no cost to check"
    try:
        cost = runs.cost_usd
    except AssertionError as unknown:
        return str(unknown)
    if round(cost, 12) > limit:
        return f"the cost is {money(cost)}, over the limit of {money(limit)}"
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and _RUNS in item.stash:
        from spanloom._cli.run_text import print_run

        runs = list(item.stash[_RUNS])
        for number, run in list(enumerate(runs, 1))[-_MOST_SHOWN:]:
            with contextlib.redirect_stdout(io.StringIO()) as tree:
                print_run(run)
            report.sections.append((f"Spanloom run {number} of {len(runs)}", tree.getvalue()))
    return report
