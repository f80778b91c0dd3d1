"""`spanloom check`"""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import typer
from msgspec import Struct, structs

from spanloom import _progress
from spanloom._cli import options
from spanloom._cli.filters import NONE, Filters, filtered
from spanloom._queries import lookup
from spanloom._reports.baselines import Baseline, Comparison
from spanloom._reports.checks import Failure, Limits, failures
from spanloom._reports.formatting import counted, money
from spanloom._reports.markdown import code
from spanloom._runs.assemble import summarize
from spanloom._schema.errors import SettingError
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.sinks import RunQuery
from spanloom._terminal import harmless, one_line, print_json, print_line

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_MILLISECONDS = {"ms": 1, "": 1000, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000}
_MOST_IN_A_COMMENT = 30


class Verdict(Struct, frozen=True):
    id: str
    name: str
    cost_usd: float | None
    cost_complete: bool
    failures: list[Failure]
    baseline_id: str | None


class Report(NamedTuple):
    verdicts: list[Verdict]
    total: Comparison | None

    @property
    def failed(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.failures]

    @property
    def has_passed(self) -> bool:
        return bool(self.verdicts) and not self.failed and not (self.total and self.total.failures)


@filtered
def check(
    run: options.OptionalRun = None,
    max_cost: Annotated[
        float | None, typer.Option(min=0, metavar="USD", help="An unpriced call fails this too.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Input and output together.")
    ] = None,
    max_duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="Seconds, or such as 500ms or 2m.")
    ] = None,
    max_calls: Annotated[int | None, typer.Option(min=0, metavar="N", help="Model calls.")] = None,
    no_errors: Annotated[
        bool, typer.Option("--no-errors", help="Fail on any error, a recovered one included.")
    ] = False,
    no_findings: Annotated[
        bool, typer.Option("--no-findings", help="Fail on a loop, or any other finding.")
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A run, or a file with each case's run.")
    ] = None,
    max_increase: Annotated[
        str | None, typer.Option(metavar="N%", help="How much more expensive than the baseline.")
    ] = None,
    filters: Filters = NONE,
    form: Annotated[
        Literal["text", "markdown"], typer.Option("--format", help="Markdown suits a comment.")
    ] = "text",
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Hold each run against limits, and exit with 1 if one fails or none matches."""
    if as_json and form != "text":
        raise SettingError("give --json or --format, not both")
    if (baseline is None) != (max_increase is None):
        raise SettingError("--baseline and --max-increase go together; give both")
    limits = Limits(
        cost_usd=options.dollars(max_cost, "--max-cost"),
        tokens=max_tokens,
        calls=max_calls,
        duration_ms=None if max_duration is None else _milliseconds(max_duration),
        no_errors=no_errors,
        no_findings=no_findings,
        increase=0.0 if max_increase is None else _share(max_increase),
    )
    if limits == Limits() and baseline is None:
        raise SettingError("there is nothing to check; give a limit, such as --max-cost 0.05")
    earlier = [] if baseline is None else options.read_runs(baseline, uri)
    if baseline is not None and not earlier:
        raise SettingError(f"there are no runs in {baseline}")
    # The last run of an empty store is a failed check, not wrong usage.
    is_last = run == "last" and filters.query == RunQuery()
    run, wanted = (None, RunQuery(limit=1)) if is_last else (run, filters.query)
    with options.selection(run, uri, wanted) as (store, found):
        if run is None and not is_last:
            old_ids = {old.id for old in earlier}
            found = [each for each in found if each.id not in old_ids]
        # One run that the user has picked is the counterpart, whatever its name and input.
        is_picked = len(earlier) == 1 and (
            len(found) == 1 or not lookup.is_file_reference(baseline or "")
        )
        limits = structs.replace(limits, baseline=earlier[0] if is_picked else None)
        suite = Baseline(earlier) if earlier and not is_picked else None
        verdicts, checked = [], list[RunSummary]()
        counted_off = _progress.over(found, len(found), "Checking")
        for each in lookup.load(store, counted_off, content=no_findings or suite is not None):
            verdicts.append(_verdict(each, limits, suite))
            checked.append(summarize(each))
    report = Report(
        verdicts, suite.compare(checked, limits.increase) if suite and checked else None
    )
    if as_json:
        total = {"total": report.total} if report.total else {}
        print_json({"passed": report.has_passed, "runs": verdicts} | total)
    elif form == "markdown":
        print(harmless("\n".join(_markdown(report))))
    else:
        _print(report)
    raise typer.Exit(0 if report.has_passed else 1)


def _verdict(run: Run, limits: Limits, suite: Baseline | None) -> Verdict:
    match = suite.counterpart(run) if suite else limits.baseline
    counterpart = match if isinstance(match, Run) else None
    found = failures(run, structs.replace(limits, baseline=counterpart))
    found += [match] if isinstance(match, Failure) else []
    baseline_id = counterpart.id if counterpart else None
    return Verdict(run.id, run.name, run.cost_usd, run.cost_complete, found, baseline_id)


def _milliseconds(text: str) -> float:
    if not (given := re.fullmatch(rf"{_NUMBER} ?(ms|s|m|min|h|)", text.strip().lower())):
        raise SettingError(f"--max-duration {text}: give seconds, or a time such as 500ms or 2m")
    return float(given[1]) * _MILLISECONDS[given[2]]


def _share(text: str) -> float:
    if not (given := re.fullmatch(rf"{_NUMBER} ?%", text.strip())):
        raise SettingError(f"--max-increase {text}: give a percentage with its sign, such as 10%")
    return float(given[1]) / 100


def _headline(report: Report) -> str:
    if not report.verdicts:
        return "failed: no run matches"
    total = counted(len(report.verdicts), "run")
    if report.failed:
        return f"failed: {len(report.failed):,} of {total}"
    return f"passed: {total}" if report.has_passed else f"failed: the total of {total}"


def _total_lines(total: Comparison | None) -> Iterator[str]:
    if total is None:
        return
    now, was = (
        f"{money(each.cost_usd, each.cost_complete)} for {counted(each.runs, 'run')}"
        for each in (total.checked, total.baseline)
    )
    if total.baseline.runs:
        yield f"In total: {now}, against {was} of the baseline."
    yield from (f"The total fails: {failure.message}." for failure in total.failures)
    if total.not_run:
        ids = ", ".join(each[:8] for each in total.not_run[:10])
        yield f"Not run again: {counted(len(total.not_run), 'run')} of the baseline ({ids})."


def _print(report: Report) -> None:
    for verdict in report.failed:
        print_line(f"{verdict.id[:8]} {one_line(verdict.name)}", "bold")
        for failure in verdict.failures:
            print_line(f"  --{failure.check}: {failure.message}", "red")
            print_line(f"    in {', '.join(failure.nodes)}" if failure.nodes else "")
    for text in _total_lines(report.total):
        print_line(text)
    print_line(f"Check {_headline(report)}.", "bold")


def _markdown(report: Report) -> Iterator[str]:
    yield f"### Spanloom check {_headline(report)}\n"
    yield from (f"{code(text)}\n" for text in _total_lines(report.total))
    ordered = report.failed + [verdict for verdict in report.verdicts if not verdict.failures]
    for verdict in ordered[:_MOST_IN_A_COMMENT]:
        cost = money(verdict.cost_usd, verdict.cost_complete)
        outcome = "**failed**" if verdict.failures else "passed"
        yield f"- {code(verdict.name)} ({code(verdict.id[:8])}, {code(cost)}) {outcome}"
        for failure in verdict.failures:
            yield f"  - {failure.check}: {code(failure.message)}"
            yield from (f"    - {code(node)}" for node in failure.nodes)
    if len(ordered) > _MOST_IN_A_COMMENT:
        yield f"- and {counted(len(ordered) - _MOST_IN_A_COMMENT, 'more run')}"
