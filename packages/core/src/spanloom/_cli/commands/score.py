"""`spanloom score`"""

from typing import Annotated

import typer

from spanloom._cli import options, selection
from spanloom._cli.data_formats import print_json
from spanloom._cli.terminal import one_line, print_line
from spanloom._queries import lookup
from spanloom._queries.scores import score_event
from spanloom._reports.notes import score_text
from spanloom._runs.scores import scores_in, typed_value
from spanloom._schema.errors import SettingError, StoreError
from spanloom._schema.run import Run
from spanloom._schema.sinks import confirm

_FLUSH_SECONDS = 60.0


def score(
    run: options.RunArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as thumb or accuracy.")],
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="true, false, a number or a short label.")
    ],
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")] = None,
    span: Annotated[
        str | None, typer.Option(metavar="ID", help="Score this span: an id or a unique prefix.")
    ] = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Say how good a run was."""
    # Typer lets unknown options through here, for the sake of negative numbers.
    for word in name, value:
        if word.startswith("--"):
            raise SettingError(f"there is no option {word}; see --help")
    if value.strip().lower().lstrip("+-") in ("nan", "inf", "infinity"):
        raise SettingError(f"a score's number must be finite, not {value}")
    reference, source = lookup.locate(run, selection.existing_uri(uri))
    with lookup.opened(source) as store:
        found = lookup.find(store, reference)
        span_id = None
        if span is not None:
            span_id = _span_id(lookup.get_run(found.id, uri=store), span)
        event = score_event(found.id, name, typed_value(value), comment, span_id, found.project)
        store.emit([event])
        if not confirm(store, _FLUSH_SECONDS):
            raise StoreError("the store did not confirm that it has the score; repeat the command")
    [stored] = scores_in([event])
    if as_json:
        print_json(stored)
    else:
        print_line(one_line(f"Scored run {found.id[:8]}: {score_text(stored)}", 1000))


def _span_id(run: Run, given: str) -> str:
    """Find the one span whose id begins as given."""
    prefix = given.strip().lower()
    ids = [span.id for span in run.spans if prefix and span.id.startswith(prefix)]
    if len(ids) == 1:
        return ids[0]
    found = "several spans of this run begin" if ids else "no span of this run begins"
    raise SettingError(f"{found} with {given}; `spanloom show {run.id[:8]} --json` gives their ids")
