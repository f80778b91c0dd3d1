"""The pytest plug-in: record a test's model traffic once, and replay it from then on."""

import contextlib
import hashlib
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

if TYPE_CHECKING:
    from spanloom_replay._endpoints import Endpoints
    from spanloom_replay._recorded_test import Original, RecordedTest

_MARKER = "spanloom_replay"
_NOTES = "spanloom replay"
_ENDPOINTS = pytest.StashKey["Endpoints"]()
_TEST: "pytest.StashKey[RecordedTest]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--spanloom-record",
        choices=("once", "all", "none"),
        default="once",
        help=f"Which tests marked {_MARKER} call the provider. once: those with no recording.",
    )
    parser.addoption(
        "--spanloom-keep-failed",
        action="store_true",
        help="Save the recording of a test that fails too, so that it fails offline.",
    )
    parser.addini(
        "spanloom_proxy",
        "Prepare for replays before the tests are imported: for model clients made on import, "
        "and for processes that outlive a test.",
        type="bool",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(path=None, loose=False, tools='recorded', run_tools=()): "
        "record model traffic once, then replay it.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("spanloom_proxy"):
        from spanloom_replay._recorded_test import serving_early

        offline = early_config.known_args_namespace.spanloom_record == "none"
        stack = contextlib.ExitStack()
        stack.enter_context(serving_early(_endpoints(early_config), offline))
        early_config.add_cleanup(stack.close)


def pytest_collection_finish(session: pytest.Session) -> None:
    # Before any test, since a plug-in may forbid sockets during one.
    if any(item.get_closest_marker(_MARKER) for item in session.items):
        _endpoints(session.config)


def _endpoints(config: pytest.Config) -> "Endpoints":
    """Return the endpoints. All tests share them, as one's process may serve the next."""
    if _ENDPOINTS not in config.stash:
        from spanloom_replay._endpoints import Endpoints
        from spanloom_replay._session import Session

        config.stash[_ENDPOINTS] = Endpoints(Session())
        config.add_cleanup(config.stash[_ENDPOINTS].close)
    return config.stash[_ENDPOINTS]


def _fail(message: object) -> NoReturn:
    raise pytest.fail.Exception(f"{_MARKER}: {message}", pytrace=False) from None


def _choices(
    item: pytest.Item,
    path: str | Path | None = None,
    *,
    loose: bool = False,
    tools: str = "recorded",
    run_tools: Iterable[str] = (),
) -> tuple[Path, bool, list[str] | None]:
    """Return the file, `loose`, and the tools that may run, or None for all."""
    if path is None:
        name = item.nodeid.partition("::")[2].replace("::", ".")
        # Parameters may hold anything, and some file systems ignore case.
        if not re.fullmatch(r"[\w.]{1,100}", name):
            hashed = hashlib.sha256(name.encode()).hexdigest()[:8]
            name = f"{re.sub(r'[^A-Za-z0-9_.]+', '-', name)[:100].strip('-')}-{hashed}"
        path = Path("recordings", item.path.stem, f"{name}.jsonl")
    if Path(path).suffix != ".jsonl" or tools not in ("live", "recorded"):
        raise TypeError
    names = [run_tools] if isinstance(run_tools, str) else list(run_tools)
    if not all(isinstance(name, str) for name in names):
        raise TypeError
    if names and tools == "live":
        _fail("tools='live' runs every tool; drop it to run only those of run_tools")
    return item.path.parent / path, loose, None if tools == "live" else names


@pytest.fixture(autouse=True)
def _spanloom_replay(request: pytest.FixtureRequest) -> Iterator[None]:
    marker = request.node.get_closest_marker(_MARKER)
    if marker is None:
        yield
        return
    from spanloom import SpanloomError
    from spanloom_replay._recorded_test import RecordedTest, read

    mode = request.config.getoption("spanloom_record")
    needs_run = _MARKER in request.fixturenames
    try:
        path, loose, run_tools = _choices(request.node, *marker.args, **marker.kwargs)
    except TypeError:
        _fail(
            "it takes the path of a .jsonl file, loose=, tools='live' or 'recorded', "
            "and run_tools= with a list of names"
        )
    if needs_run and not path.exists():
        _fail(f"there is no {path}; make it with `spanloom export RUN -o FILE`")
    if mode == "none" and not path.exists():
        _fail(f"there is no {path}; run with --spanloom-record=once")
    try:
        test = RecordedTest(path, mode == "all" or not path.exists(), loose, run_tools)
        if test.is_live and needs_run:
            test.recorded = read(path)
    except SpanloomError as error:
        _fail(error)
    if test.session.divergence:
        _fail(test.session.divergence)
    request.node.stash[_TEST] = test
    with test.running(_endpoints(request.config)):
        yield
    del request.node.stash[_TEST]


@pytest.fixture
def spanloom_replay(request: pytest.FixtureRequest, _spanloom_replay: None) -> "Original":
    """The run that the test replays: its input, question and answer, and the whole run."""
    from spanloom import SpanloomError
    from spanloom_replay._recorded_test import original

    test = request.node.stash.get(_TEST, None)
    if test is None or not (test.recorded and test.recorded.runs):
        _fail(f'the fixture needs the marker, with a run: @pytest.mark.{_MARKER}("run.jsonl")')
    try:
        return original(test.recorded)
    except SpanloomError as error:
        _fail(error)


def _max_cost(item: pytest.Item) -> Any:
    marker = item.get_closest_marker("spanloom_max_cost")
    return marker and next(iter([*marker.args, *marker.kwargs.values()]), None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    test = item.stash.get(_TEST, None)
    if test is None:
        return (yield)
    try:
        yield
    except (KeyboardInterrupt, pytest.skip.Exception):
        raise
    except BaseException:
        # What the program made of being stopped would only hide the cause.
        if not test.session.divergence:
            _keep_failed(item, test)
            raise
    finally:
        if test.notes:
            item.add_report_section("call", _NOTES, "\n".join(test.notes))
    problem = test.problem(_max_cost(item))
    if problem:
        _fail(problem)
    if test.is_live:
        test.save(item.name, failed=False)


def _keep_failed(item: pytest.Item, test: "RecordedTest") -> None:
    if not test.is_live or test.problem(None):
        return
    if item.config.getoption("spanloom_keep_failed"):
        test.save(item.name, failed=True)
    else:
        hint = "Nothing was saved. With --spanloom-keep-failed, this failure repeats offline."
        item.add_report_section("call", _NOTES, hint)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Show what the passing tests tolerated, since they have no section of their own."""
    noted = [
        (report.nodeid, text)
        for report in terminalreporter.getreports("passed")
        for _, text in report.get_sections(f"Captured {_NOTES}")
    ]
    if noted:
        terminalreporter.section(_NOTES)
    for name, text in noted:
        terminalreporter.line(f"{name}: {text}")
