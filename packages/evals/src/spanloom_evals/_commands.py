"""`spanloom cases add`, `eval`, `judge` and `compare`."""

import contextlib
import functools
import inspect
import os
import pkgutil
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import spanloom
from spanloom import RunSummary, SettingError, Store, cli, viewer
from spanloom.cli import print_json, print_line, print_note
from spanloom.reports import counted, money
from spanloom.stores import RunQuery, open_store, queryable
from spanloom_evals import _comparison, _report
from spanloom_evals._case_files import add_cases
from spanloom_evals._cases import cases_from_runs, is_withheld
from spanloom_evals._experiment import Runner
from spanloom_evals._scorers import name_of, prepare
from spanloom_evals._screens import comparison_page
from spanloom_evals._sides import open_sides
from spanloom_evals._stored_runs import Judged, Sample, agreement, judge_runs
from spanloom_evals._workers import Workers

_NO_FILTERS = RunQuery()
_WHOLE_STORE: Sequence[str | None] = [None]
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_MOST_ERRORS = 5

Runs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RUN]...", help="Ids, last, or exports. By default, all that match."),
]
ScorerOption = Annotated[
    list[str] | None,
    typer.Option("--scorer", metavar="MODULE:NAME", help="A scorer. May be repeated."),
]
MaxCost = Annotated[
    float | None, typer.Option(metavar="USD", help="Stop at this cost, with that of judges.")
]
Concurrency = Annotated[int, typer.Option(metavar="N", help="How many to work on at a time.")]

cases = typer.Typer(help="Turn runs into the cases of an experiment.", rich_markup_mode=None)


@cases.command("add")
@cli.filtered
def add(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .jsonl or .csv file of cases.")],
    runs: Runs = None,
    expected: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The expected answer of each new case.")
    ] = None,
    keep_answer: Annotated[
        bool, typer.Option("--keep-answer", help="Expect the answer that the run gave.")
    ] = False,
    filters: RunQuery = _NO_FILTERS,
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Add runs to a file of cases, unless it has them or their inputs."""
    if expected is not None and keep_answer:
        raise SettingError("give --expected or --keep-answer, not both")
    made = []
    for reference in runs or _WHOLE_STORE:
        found = reversed(cli.read_runs(reference, uri, filters))
        new, refusals = cases_from_runs(found, expected=expected, keep_answer=keep_answer)
        made += new
        for refusal in refusals:
            if reference is not None and not _is_file(reference):
                raise refusal
            print_note(f"{refusal}, so it is left out")
    added = add_cases(file, made)
    for case in added:
        if is_withheld(case):
            print_note(f"part of the input of {case.id} was masked or cut; put it right in {file}")
    if as_json:
        print_json({"added": added, "already_there": len(made) - len(added)})
        return
    known = f" It already had {len(made) - len(added):,}." if len(added) < len(made) else ""
    print_line(f"Added {counted(len(added), 'case')} to {file}.{known}")


def eval_(
    task: Annotated[
        str, typer.Argument(metavar="MODULE:TASK", help="A function of a case's input.")
    ],
    file: Annotated[Path, typer.Argument(metavar="CASES", help="A .jsonl or .csv file.")],
    scorer: ScorerOption = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The experiment's name.")
    ] = None,
    trials: Annotated[int, typer.Option(metavar="N", help="How often to run each case.")] = 1,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Run a task on each case, and score its answers. Run it again to go on after a stop.

    Exits with 1 if the cost limit stopped it, or if a scorer raised.
    """
    workers = Workers(concurrency)
    with _users_code([task, *(scorer or ())], uri) as (function, *functions):
        scorers = _named(scorer or [], functions)
        runner = Runner(function, file, scorers, name, trials, max_cost, workers)
        try:
            workers.run(runner.jobs, runner.name)
        except KeyboardInterrupt:
            print_note(f"stopped; to go on, run this again with --name {shlex.quote(runner.name)}")
            raise
        result = runner.result()
    if as_json:
        print_json(result)
    else:
        for line in result.summary():
            print_line(line)
    raise typer.Exit(0 if result.finished else 1)


@contextlib.contextmanager
def _users_code(references: list[str], uri: str | None) -> Iterator[list[Any]]:
    """Import the named functions, and trace them. What they print stays out of our output."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    with contextlib.redirect_stdout(sys.stderr):
        spanloom.autolog()
        functions = [_import(reference) for reference in references]
        if uri is not None:
            spanloom.set_tracking_uri(uri)
        yield functions


def _named(references: list[str], scorers: list[Any]) -> dict[str, Any]:
    """Name each function as its module does, which a lambda needs. An object has its own name."""
    named = {}
    for reference, scorer in zip(references, scorers, strict=True):
        name = name_of(scorer)
        if inspect.isfunction(scorer) or isinstance(scorer, functools.partial):
            name = reference.rpartition(":")[2]
        if name in named:
            raise SettingError(f"two scorers are named {name}")
        named[name] = scorer
    return named


def _import(reference: str) -> Any:
    module, _, name = reference.rpartition(":")
    if not module or not name:
        raise SettingError(f"{reference}: give a module and a name in it, such as agent:answer")
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).parent.absolute()))
        module = Path(module).stem
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:
        raise SettingError(f"cannot load {reference}: {type(error).__name__}: {error}") from None


@cli.filtered
def judge(
    runs: Runs = None,
    scorer: ScorerOption = None,
    sample: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Such as 10% or 0.1, or a number of runs such as 50."),
    ] = None,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    filters: RunQuery = _NO_FILTERS,
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Score stored runs that lack a score, and say how often people agree with it.

    Exits with 1 if the cost limit stopped it, or if a scorer raised.
    """
    if not scorer:
        raise SettingError("name a scorer, such as --scorer scorers:polite")
    chosen = _sample(sample)
    with _users_code(scorer, uri) as functions, contextlib.ExitStack() as stack:
        # Or the runs that hold the judges' cost would count as runs of the app's newest release.
        spanloom.configure(release="judges")
        scorers = prepare(_named(scorer, functions))
        sources = [_source(stack, reference, uri, filters) for reference in runs or _WHOLE_STORE]
        result = judge_runs(_found(sources), scorers, chosen, max_cost, concurrency)
        names = [each.name for each in scorers]
        result.agreement = agreement([run for _, run in _found(sources)], names)
    if as_json:
        print_json(result)
    else:
        for line in _judged_lines(result):
            print_line(" ".join(line.split()))
    raise typer.Exit(1 if result.errors or result.left else 0)


def _sample(text: str | None) -> Sample:
    if text is None:
        return Sample()
    given = re.fullmatch(rf"{_NUMBER} ?(%?)", text.strip())
    if given and given[0].isdecimal():
        return Sample(most=int(given[0]))
    if given:
        share = float(given[1]) / (100 if given[2] else 1)
        if share <= 1:
            return Sample(share=share)
    raise SettingError(f"--sample {text}: give a share such as 10%, or a number of runs such as 50")


def _is_file(reference: str) -> bool:
    return not reference.isalnum()


def _source(
    stack: contextlib.ExitStack, reference: str | None, uri: str | None, filters: RunQuery
) -> tuple[Store, RunQuery]:
    """Open the store or export that a RUN argument means, and give the query for its runs."""
    if reference is not None and _is_file(reference):
        uri = reference
    elif reference is not None:
        [run] = cli.read_runs(reference, uri, filters)
        filters = RunQuery(id_prefix=run.id)
    _check_exists(uri)
    return stack.enter_context(open_store(uri)), filters


def _check_exists(uri: str | None) -> None:
    """Refuse a mistyped path, which would read as an empty store."""
    cli.read_runs(None, uri, RunQuery(limit=0))


def _found(sources: list[tuple[Store, RunQuery]]) -> list[tuple[Store, RunSummary]]:
    found = {
        run.id: (store, run) for store, query in sources for run in queryable(store).search(query)
    }
    return list(found.values())


def _judged_lines(result: Judged) -> Iterator[str]:
    cost = money(result.cost_usd, result.cost_complete)
    yield f"Scored {counted(result.scored, 'run')}. Judging cost {cost}."
    if result.without_answer:
        yield f"Left out {counted(result.without_answer, 'run')} with no recorded answer."
    if result.left:
        yield f"The cost limit left {counted(result.left, 'run')} unscored."
    for each in result.errors[:_MOST_ERRORS]:
        yield f"The scorer {each.scorer} gave no score for run {each.run_id[:8]}: {each.error}"
    if len(result.errors) > _MOST_ERRORS:
        yield f"And {counted(len(result.errors) - _MOST_ERRORS, 'more error')}."
    for pair in result.agreement:
        share = f"{pair.agreed:,} of {counted(pair.runs, 'run')} ({pair.agreed / pair.runs:.0%})"
        yield f"{pair.scorer} agrees with the score {pair.other} on {share}."


def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help="An experiment's name, or an export.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same, or replays of OLD's runs.")],
    max_drop: Annotated[
        str, typer.Option(metavar="N%", help="How far a mean may fall, of its old value.")
    ] = "5%",
    max_increase: Annotated[
        str | None, typer.Option(metavar="N%", help="How much more expensive NEW may be.")
    ] = None,
    score: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this score. May be repeated.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this project's runs.")
    ] = None,
    form: Annotated[
        Literal["text", "markdown"], typer.Option("--format", help="Markdown suits a comment.")
    ] = "text",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write an HTML page.")
    ] = None,
    uri: cli.UriOption = None,
    as_json: cli.JsonOption = False,
) -> None:
    """Say whether an experiment is better or worse than another, case by case.

    Exits with 1 if a score is worse or fell too far, or if a case or a score is missing.
    """
    if as_json and form != "text":
        raise SettingError("give --json or --format, not both")
    if uri is not None:
        _check_exists(uri)
    drop = _share(max_drop, "--max-drop")
    increase = None if max_increase is None else _share(max_increase, "--max-increase")
    with open_sides(old, new, project, uri) as sides:
        pairing = _comparison.Pairing(*sides, drop, increase, score)
        comparison = pairing.with_worse_cases()
        if output is not None:
            viewer.write_page(output, comparison_page(pairing).encode())
            print_note(f"wrote {output}. It holds each case's input and answers, and their diff")

    def diff_command(case: _comparison.WorseCase) -> str:
        """`diff` reads both runs from one store, so an export has to be imported first."""
        steps = [["import", side] for side in dict.fromkeys([old, new]) if os.path.isfile(side)]
        steps.append(["diff", case.old.run_id[:8], case.new.run_id[:8]])
        # A server's or a database's address may hold a password.
        store = [] if uri is None else ["--uri", "URI" if "://" in uri else uri]
        return " && ".join(shlex.join(["spanloom", *step, *store]) for step in steps)

    if as_json:
        print_json(comparison)
    elif form == "markdown":
        print_line("\n".join(_report.markdown(comparison, diff_command)))
    else:
        _report.print_text(comparison, diff_command)
    raise typer.Exit(0 if comparison.passed else 1)


def _share(text: str, flag: str) -> float:
    given = re.fullmatch(rf"{_NUMBER} ?%|0", text.strip())
    if not given:
        raise SettingError(f"{flag} {text}: give a percentage with its sign, such as 10%")
    return float(given[1] or 0) / 100
