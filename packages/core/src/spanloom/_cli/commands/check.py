"""`spanloom check`"""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import typer
from msgspec import Struct, structs

from spanloom import _progress
from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.filters import NO_FILTERS, Filters, filtered
from spanloom._cli.terminal import one_line, print_line
from spanloom._queries import lookup
from spanloom._reports.checks import (
    Baseline,
    Comparison,
    Failure,
    Limits,
    MeanScore,
    failures,
    mean_score,
)
from spanloom._reports.costs import Total
from spanloom._reports.formats import counted, figure, harmless, money
from spanloom._reports.markdown import code
from spanloom._runs.assembly import summarize
from spanloom._runs.scores import typed_value
from spanloom._schema.errors import SettingError
from spanloom._schema.queries import RunQuery
from spanloom._schema.run import Run

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_MILLISECONDS = {"ms": 1, "": 1000, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000}
_MOST_IN_A_COMMENT = 30
_JUDGED_RUN = "judged_run"
"""In the metadata of a run that only holds what it cost to judge another."""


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
    scores: list[MeanScore]

    @property
    def failed(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.failures]

    @property
    def has_passed(self) -> bool:
        if not self.verdicts or self.failed or (self.total and self.total.failures):
            return False
        return all(score.passed for score in self.scores)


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
    min_score: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="The least mean over the runs. May be repeated."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="A run, or a file with each case's run.")
    ] = None,
    max_increase: Annotated[
        str | None, typer.Option(metavar="N%", help="How much more expensive than the baseline.")
    ] = None,
    filters: Filters = NO_FILTERS,
    form: Annotated[
        Literal["text", "markdown"], typer.Option("--format", help="Markdown suits a comment.")
    ] = "text",
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Hold each run against limits, and exit with 1 if one fails or none matches."""
    options.refuse_with_json(as_json, "--format", form != "text")
    if (baseline is None) != (max_increase is None):
        raise SettingError("--baseline and --max-increase go together; give both")
    limits = Limits(
        cost_usd=options.dollars(max_cost, "--max-cost"),
        tokens=max_tokens,
        calls=max_calls,
        duration_ms=_milliseconds(max_duration),
        no_errors=no_errors,
        no_findings=no_findings,
        min_scores=dict(map(_least_score, min_score or ())),
        increase=_share(max_increase),
    )
    if limits == Limits() and baseline is None:
        raise SettingError("there is nothing to check; give a limit, such as --max-cost 0.05")
    report = _check(run, filters.query, uri, limits, baseline)
    if as_json:
        _print_json(report)
    elif form == "markdown":
        print(harmless("\n".join(_markdown(report))))
    else:
        _print(report)
    raise typer.Exit(0 if report.has_passed else 1)


def _milliseconds(text: str | None) -> float | None:
    if text is None:
        return None
    given = re.fullmatch(rf"{_NUMBER} ?(ms|s|m|min|h|)", text.strip().lower())
    if not given:
        raise SettingError(f"--max-duration {text}: give seconds, or a time such as 500ms or 2m")
    return float(given[1]) * _MILLISECONDS[given[2]]


def _share(text: str | None) -> float:
    if text is None:
        return 0.0
    given = re.fullmatch(rf"{_NUMBER} ?%", text.strip())
    if not given:
        raise SettingError(f"--max-increase {text}: give a percentage with its sign, such as 10%")
    return float(given[1]) / 100


def _least_score(text: str) -> tuple[str, float]:
    name, _, given = text.partition("=")
    value = typed_value(given)
    if not name.strip() or name.endswith(("<", ">")) or isinstance(value, str):
        raise SettingError(f"--min-score {text}: give a name and a number, such as correct=0.9")
    return name.strip(), float(value)


def _check(
    run: str | None, wanted: RunQuery, uri: str | None, limits: Limits, baseline: str | None
) -> Report:
    """Hold the chosen runs against the limits, and against their counterparts in the baseline."""
    earlier = _read_baseline(baseline, uri)
    is_named = run is not None
    is_one_run = run is not None and not lookup.is_file_reference(run)
    if run == "last" and wanted == RunQuery():
        # The last run of an empty store is a failed check, not wrong usage.
        run = None
        wanted = RunQuery(limit=1)
    with selection.matching_runs(run, uri, wanted) as (store, found):
        if not is_one_run:
            found = [each for each in found if _JUDGED_RUN not in each.metadata]
        if not is_named:
            earlier_ids = {each.id for each in earlier}
            found = [each for each in found if each.id not in earlier_ids]

        suite = None
        is_from_file = baseline is not None and lookup.is_file_reference(baseline)
        if len(earlier) == 1 and (len(found) == 1 or not is_from_file):
            # One run that the user has picked is the counterpart, whatever its name and input.
            limits = structs.replace(limits, baseline=earlier[0])
        elif earlier:
            suite = Baseline(earlier)

        verdicts = []
        checked = []
        needs_content = limits.no_findings or suite is not None
        counted_off = _progress.over(found, len(found), "Checking")
        for each in lookup.load(store, counted_off, content=needs_content):
            verdicts.append(_verdict(each, limits, suite))
            checked.append(summarize(each))
    scores = [mean_score(checked, name, least) for name, least in limits.min_scores.items()]
    if suite and checked:
        return Report(verdicts, suite.compare(checked, limits.increase), scores)
    return Report(verdicts, None, scores)


def _read_baseline(baseline: str | None, uri: str | None) -> list[Run]:
    if baseline is None:
        return []
    runs = [run for run in selection.read_runs(baseline, uri) if _JUDGED_RUN not in run.metadata]
    if not runs:
        raise SettingError(f"there are no runs in {baseline}")
    return runs


def _verdict(run: Run, limits: Limits, suite: Baseline | None) -> Verdict:
    unmatched = []
    if suite:
        counterpart = suite.counterpart(run)
        if isinstance(counterpart, Failure):
            unmatched.append(counterpart)
        else:
            limits = structs.replace(limits, baseline=counterpart)
    return Verdict(
        id=run.id,
        name=run.name,
        cost_usd=run.cost_usd,
        cost_complete=run.cost_complete,
        failures=failures(run, limits) + unmatched,
        baseline_id=limits.baseline.id if limits.baseline else None,
    )


def _headline(report: Report) -> str:
    if not report.verdicts:
        return "failed: no run matches"
    total = counted(len(report.verdicts), "run")
    if report.failed:
        return f"failed: {len(report.failed):,} of {total}"
    if report.has_passed:
        return f"passed: {total}"
    if not all(score.passed for score in report.scores):
        return f"failed: the mean score of {total}"
    return f"failed: the total of {total}"


def _score_lines(scores: list[MeanScore]) -> Iterator[str]:
    for score in scores:
        if score.mean is not None:
            mean = f"The mean of {one_line(score.name)} is {figure(score.mean, 6)}"
            runs = counted(score.runs, "run")
            outcome = "which meets" if score.passed else "under"
            yield f"{mean} over {runs}, {outcome} the limit of {figure(score.least, 6)}."


def _total_lines(total: Comparison | None) -> Iterator[str]:
    if total is None:
        return
    if total.baseline.runs:
        against = f"against {_spent(total.baseline)} of the baseline"
        yield f"In total: {_spent(total.checked)}, {against}."
    for failure in total.failures:
        yield f"The total fails: {failure.message}."
    if total.not_run:
        ids = ", ".join(run_id[:8] for run_id in total.not_run[:10])
        yield f"Not run again: {counted(len(total.not_run), 'run')} of the baseline ({ids})."


def _spent(total: Total) -> str:
    return f"{money(total.cost_usd, total.cost_complete)} for {counted(total.runs, 'run')}"


def _print_json(report: Report) -> None:
    fields: dict[str, object] = {"passed": report.has_passed, "runs": report.verdicts}
    if report.total:
        fields["total"] = report.total
    if report.scores:
        fields["scores"] = report.scores
    print_json(fields)


def _print(report: Report) -> None:
    for verdict in report.failed:
        print_line(f"{verdict.id[:8]} {one_line(verdict.name)}", "bold")
        for failure in verdict.failures:
            print_line(f"  --{failure.check}: {failure.message}", "red")
            if failure.nodes:
                print_line(f"    in {', '.join(failure.nodes)}")
    for text in *_total_lines(report.total), *_score_lines(report.scores):
        print_line(text)
    print_line(f"Check {_headline(report)}.", "bold")


def _markdown(report: Report) -> Iterator[str]:
    yield f"### Spanloom check {_headline(report)}\n"
    for text in *_total_lines(report.total), *_score_lines(report.scores):
        yield f"{code(text)}\n"
    passed = [verdict for verdict in report.verdicts if not verdict.failures]
    ordered = report.failed + passed
    for verdict in ordered[:_MOST_IN_A_COMMENT]:
        cost = money(verdict.cost_usd, verdict.cost_complete)
        outcome = "**failed**" if verdict.failures else "passed"
        yield f"- {code(verdict.name)} ({code(verdict.id[:8])}, {code(cost)}) {outcome}"
        for failure in verdict.failures:
            yield f"  - {failure.check}: {code(failure.message)}"
            for node in failure.nodes:
                yield f"    - {code(node)}"
    if len(ordered) > _MOST_IN_A_COMMENT:
        yield f"- and {counted(len(ordered) - _MOST_IN_A_COMMENT, 'more run')}"
