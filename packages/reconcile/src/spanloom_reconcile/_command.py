"""`spanloom reconcile`"""

import json
import re
from collections import defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from spanloom import SettingError, cli
from spanloom.reports import money
from spanloom.stores import RunQuery, open_store
from spanloom_reconcile import _admin_api, _causes, _reports
from spanloom_reconcile._calls import RecordedCalls
from spanloom_reconcile._causes import Comparison, Rates, Row, rounded, total
from spanloom_reconcile._charges import Report
from spanloom_reconcile._ledger import Ledger, Sum

_ADVICE = {
    _causes.UNSEEN: "Something that is not traced, is sampled or is left out uses this account.",
    _causes.UNBILLED: "These calls may be on another account's bill, or not yet on this one.",
    _causes.UNPRICED: "Their spans' cost_note says what is missing.",
    _causes.RATE: "The bill has the same tokens at another price.",
    _causes.NO_CALL: "These charges are for tools, storage or the like.",
    _causes.UNKNOWN: "To tell why, give both the cost and the usage report, grouped by model.",
}


def reconcile(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Cost and usage reports: CSV exports or API pages."),
    ] = None,
    provider: Annotated[
        Literal["openai", "anthropic"] | None,
        typer.Option(help="Fetch its reports, with OPENAI_ADMIN_KEY or ANTHROPIC_ADMIN_KEY."),
    ] = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="The month to fetch.")
    ] = None,
    tolerance: Annotated[
        str, typer.Option(metavar="PERCENT", help="By how much a row may differ.")
    ] = "1%",
    host: Annotated[
        list[str] | None,
        typer.Option("--host", metavar="HOST", help="Count this gateway's calls, and no other's."),
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this project's runs.")
    ] = None,
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Check a provider's bill against the recorded calls."""
    share = _share(tolerance)
    if provider and month and not files:
        reports = _admin_api.fetch(provider, month)
    elif files and not month:
        reports = _read(files, provider)
    else:
        raise SettingError("give a provider's reports as files, or else --provider and --month")

    rows: list[Row] = []
    rates: dict[str, Rates | None] = {}
    notes = []
    with open_store(uri) as store:
        if not store.search(RunQuery(limit=1)):
            cli.print_note("the store has no runs; --uri names another")
        for name in sorted({report.provider for report in reports}):
            ledger = Ledger([report for report in reports if report.provider == name])
            calls = RecordedCalls(name, host or [])
            ledger.add_recorded(calls.charges(store, project, ledger.compared))
            comparison = Comparison(ledger, share)
            rows += comparison.rows()
            rates |= comparison.matching_rates()
            notes += _notes(ledger, calls)

    passed = not any(row.cause for row in rows)
    billed = rounded(total([row.billed_usd for row in rows]))
    recorded = rounded(sum(row.recorded_usd or 0 for row in rows))
    if as_json:
        result = {"passed": passed, "billed_usd": billed, "recorded_usd": recorded, "rows": rows}
        cli.print_json(result | {"pyproject": _price_lines(rates) or None, "notes": notes})
    else:
        _print_rows(rows, billed, recorded)
        _print_causes(rows, rates, tolerance)
        cli.print_line("\n".join(["", *notes]))
    if not passed:
        raise typer.Exit(1)


def _share(tolerance: str) -> float:
    given = re.fullmatch(r"(\d+(?:\.\d+)?) ?%|0", tolerance.strip())
    if not given:
        raise SettingError(f"--tolerance {tolerance}: give a percentage with its sign, such as 1%")
    return float(given[1] or 0) / 100


def _read(files: list[Path], provider: str | None) -> list[Report]:
    reports = list(map(_reports.read_file, files))
    for report in reports:
        if provider not in (None, report.provider):
            raise SettingError(f"{report.source} is a report of {report.provider}, not {provider}")
    _reports.refuse_overlaps(reports)
    return reports


def _notes(ledger: Ledger, calls: RecordedCalls) -> list[str]:
    """Say what was compared, and what was not."""
    notes = []
    for start, end in _periods(ledger.compared):
        last = end - timedelta(seconds=1)
        notes.append(f"Compared: {ledger.provider}, {start.date()} to {last.date()}, UTC.")
    if not ledger.has_dollars:
        notes.append("No report has dollars, so only tokens were compared. Add the cost report.")
    for host, found in calls.assumed.items():
        advice = f"if this bill lacks them, give --host api.{ledger.provider}.com"
        notes.append(f"Counted: {_calls_and_cost(found)} that went to {host}; {advice}.")
    for reason, found in calls.left_out.items():
        notes.append(f"Left out: {_calls_and_cost(found)} that {reason}.")
    return notes


def _periods(reports: list[Report]) -> list[tuple[datetime, datetime]]:
    """List the start and end of each unbroken stretch of time that the reports cover."""
    periods: list[tuple[datetime, datetime]] = []
    for start, end in sorted((report.start, report.end) for report in reports):
        if periods and start <= periods[-1][1]:
            start, earlier_end = periods.pop()
            end = max(end, earlier_end)
        periods.append((start, end))
    return periods


def _calls_and_cost(calls: Sum) -> str:
    noun = "call" if calls.lines == 1 else "calls"
    return f"{calls.lines:,} {noun} ({money(calls.usd, not calls.without_usd)})"


def _signed(usd: float | None) -> str:
    if usd is None:
        return "an unknown amount"
    return ("-" if usd < 0 else "+") + money(abs(usd))


def _print_rows(rows: list[Row], billed: float | None, recorded: float | None) -> None:
    lines = []
    for row in rows:
        recorded_cell = money(row.recorded_usd, _causes.UNPRICED not in row.causes)
        cells = [row.model or "all", money(row.billed_usd), recorded_cell, row.cause or ""]
        lines.append([str(row.day), *cells])
    is_complete = not any(_causes.UNPRICED in row.causes for row in rows)
    lines.append(["total", "", money(billed), money(recorded, is_complete), ""])
    cli.print_table(["day", "~model", ">billed", ">recorded", "cause"], lines)


def _print_causes(rows: list[Row], rates: dict[str, Rates | None], tolerance: str) -> None:
    by_cause: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        for cause in row.causes:
            by_cause[cause].append(row)
    if not by_cause:
        cli.print_line(f"\nThe bill matches the recorded calls, within {tolerance}.", "green")
    for cause, found in by_cause.items():
        amount = _signed(total([row.causes[cause] for row in found]))
        models = ", ".join(dict.fromkeys(row.model or "all models" for row in found))
        cli.print_line(f"\n{cause.capitalize()}: {amount}, for {models}.", "bold")
        cli.print_line(f"  {_ADVICE[cause]}")
    lines = _price_lines(rates)
    if lines:
        cli.print_line(
            "\nTo match the bill, put this in pyproject.toml and run `spanloom reprice`:"
        )
        cli.print_line(f"\n{lines}")
    for model, found_rates in rates.items():
        if found_rates is None:
            cli.print_line(f"\nThese reports give no one rate for {model} that fits every day.")


def _price_lines(rates: dict[str, Rates | None]) -> str:
    tables = []
    for model, of_model in rates.items():
        if of_model is not None:
            lines = [f"[tool.spanloom.prices.{json.dumps(model, ensure_ascii=False)}]"]
            lines += [f"{kind}_per_1m = {rate:.5g}" for kind, rate in of_model.items()]
            tables.append("\n".join(lines))
    return "\n\n".join(tables)
