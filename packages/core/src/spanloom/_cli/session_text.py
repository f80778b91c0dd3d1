"""A session's questions and answers, on a terminal."""

from spanloom._cli import options
from spanloom._queries import lookup
from spanloom._queries.sessions import session_runs
from spanloom._reports.formatting import counted, duration, money
from spanloom._reports.sessions import Turn, turns
from spanloom._runs.assemble import assemble
from spanloom._terminal import (
    Text,
    local_time,
    one_line,
    print_json,
    print_labelled,
    print_wrapped,
    status_text,
)

_LONGEST = 1000


def show_session(
    session_id: str, project: str | None, uri: str | None, full: bool, as_json: bool
) -> None:
    with lookup.opened(options.named_store(uri)) as store:
        runs = session_runs(store, session_id, project)
        loaded = ((store.events(run.id), run.resumes) for run in runs)
        found = turns(assemble(events, resumes) for events, resumes in loaded if events)
    if as_json:
        print_json(found)
        return
    known = [run.cost_usd for run in runs if run.cost_usd is not None]
    cost = money(sum(known) if known else None, all(run.cost_complete for run in runs))
    heading = Text(f"Session {one_line(session_id)}", "bold")
    print_wrapped(heading.append(f"  {counted(len(found), 'turn')}  cost {cost}"))
    users = dict.fromkeys(f"user {run.user_id}" for run in runs if run.user_id)
    print_wrapped(one_line(", ".join([f"project {runs[0].project}", *users])), "dim")
    for turn in found:
        _print_turn(turn, full)


def _print_turn(turn: Turn, full: bool) -> None:
    def say(label: str, text: str | None, style: str = "") -> None:
        if text and not full and len(text) > _LONGEST:
            text = f"{text[:_LONGEST]}… (--full shows all)"
        if text:
            print_labelled(label, text, style)

    print()
    ids = ", ".join(each[:8] for each in turn.run_ids)
    facts = Text(f"{local_time(turn.started_at)}  run {ids}  {one_line(turn.name, 40)}  ", "dim")
    figures = duration(turn.duration_ms), money(turn.cost_usd, turn.cost_complete)
    facts.append(status_text(turn.status)).append("  ".join(["", *filter(None, figures)]), "dim")
    print_wrapped(facts)
    say("Question", turn.question or "(not recorded)")
    for pause in turn.pauses:
        say("Pause", pause.asked, "yellow")
        say("Resume", pause.replied)
    say("Answer", turn.answer)
    say("Cause", turn.error, "red")
