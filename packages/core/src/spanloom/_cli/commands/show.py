"""`spanloom show` and `spanloom events`"""

from typing import Annotated, Literal

import msgspec
from msgspec import structs
from typer import Option

from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.run_text import print_run
from spanloom._cli.tables import print_table
from spanloom._cli.terminal import (
    local_time,
    one_line,
    print_labelled,
    print_wrapped,
    status_text,
    styled,
)
from spanloom._queries.search import session_runs
from spanloom._reports.costs import total_of
from spanloom._reports.formats import counted, duration, harmless, money
from spanloom._reports.lanes import lanes
from spanloom._reports.markdown import markdown, mermaid
from spanloom._reports.sessions import Turn, turns
from spanloom._reports.stories import ms_between
from spanloom._reports.transcript import timeline
from spanloom._runs.assembly import assemble
from spanloom._schema.errors import SettingError
from spanloom._schema.run import RunSummary

_LONGEST_SAYING = 1000


def show(
    run: options.RunArgument = "last",
    full: Annotated[
        bool, Option("--full", help="Add the conversation and other values, and cut nothing short.")
    ] = False,
    form: Annotated[
        Literal["tree", "markdown", "mermaid"],
        Option("--format", help="Markdown suits a ticket or a model; Mermaid gives the lanes."),
    ] = "tree",
    session: Annotated[
        str | None, Option(metavar="ID", help="Show its questions and answers.")
    ] = None,
    project: Annotated[
        str | None, Option(metavar="NAME", help="Whose session, if several projects use its id.")
    ] = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show a run as a tree, with time, tokens and cost, or a session as a conversation."""
    options.refuse_with_json(as_json, "--format", form != "tree")
    if session is not None:
        if run != "last" or form != "tree":
            raise SettingError("--session takes no RUN or --format; name a file with --uri")
        _show_session(session, project, uri, full, as_json)
    elif project is not None:
        raise SettingError("--project goes with --session; `spanloom runs --project` lists runs")
    elif as_json:
        found = selection.one_run(run, uri)
        print_json(structs.asdict(found) | {"spans": iter(found.spans)})
    else:
        _show_run(run, uri, form, full)


def events(
    run: options.RunArgument = "last",
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show a run as a flat timeline."""
    found = selection.one_run(run, uri)
    moments = timeline(found)
    if as_json:
        print_json(moments)
        return
    rows = []
    for moment in moments:
        at = duration(ms_between(found.started_at, moment.at))
        attrs = [f"{k}={msgspec.json.encode(v).decode()}" for k, v in moment.attrs.items()]
        rows.append([at, moment.type, moment.actor, " ".join(attrs)])
    print_table([">at", "~type", "actor", "~attrs"], rows)


def _show_run(reference: str, uri: str | None, form: str, full: bool) -> None:
    run, related = selection.with_related(reference, uri)
    earlier = [each for each in related if each.started_at < run.started_at]
    if form == "markdown":
        print(harmless(markdown(run, full, earlier)))
    elif form == "mermaid":
        print(mermaid(lanes([*earlier, run])))
    else:
        print_run(run, full, earlier)


def _show_session(
    session_id: str, project: str | None, uri: str | None, full: bool, as_json: bool
) -> None:
    with selection.open_existing(uri) as store:
        runs = session_runs(store, session_id, project)
        loaded = ((store.events(run.id), run.resumes) for run in runs)
        found = turns(assemble(stored, resumes) for stored, resumes in loaded if stored)
    if as_json:
        print_json(found)
        return
    _print_session_heading(session_id, runs, len(found))
    for turn in found:
        print()
        _print_turn_heading(turn)
        _print_turn(turn, full)


def _print_session_heading(session_id: str, runs: list[RunSummary], turn_count: int) -> None:
    total = total_of(runs)
    cost = money(total.cost_usd, total.cost_complete)
    name = styled(f"Session {one_line(session_id)}", "bold")
    print_wrapped(name + styled(f"  {counted(turn_count, 'turn')}  cost {cost}"))
    users = dict.fromkeys(f"user {run.user_id}" for run in runs if run.user_id)
    print_wrapped(one_line(", ".join([f"project {runs[0].project}", *users])), "dim")


def _print_turn_heading(turn: Turn) -> None:
    ids = ", ".join(run_id[:8] for run_id in turn.run_ids)
    heading = styled(
        f"{local_time(turn.started_at)}  run {ids}  {one_line(turn.name, 40)}  ", "dim"
    )
    heading += status_text(turn.status)
    if turn.duration_ms is not None:
        heading += styled(f"  {duration(turn.duration_ms)}", "dim")
    heading += styled(f"  {money(turn.cost_usd, turn.cost_complete)}", "dim")
    print_wrapped(heading)


def _print_turn(turn: Turn, full: bool) -> None:
    def say(label: str, text: str | None, style: str = "") -> None:
        if not text:
            return
        if not full and len(text) > _LONGEST_SAYING:
            text = f"{text[:_LONGEST_SAYING]}… (--full shows all)"
        print_labelled(label, text, style)

    say("Question", turn.question or "(not recorded)")
    for pause in turn.pauses:
        say("Pause", pause.asked, "yellow")
        say("Resume", pause.replied)
    say("Answer", turn.answer)
    say("Cause", turn.error, "red")
