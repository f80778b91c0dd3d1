"""One HTML page that holds the viewer, and may ask for nothing else."""

import base64
import gzip
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Protocol

import msgspec
from msgspec import structs

from spanloom._reports.stories import stories
from spanloom._runs.assembly import FEE
from spanloom._schema.attrs import Attr
from spanloom._schema.errors import SettingError
from spanloom._schema.run import Run, RunSummary
from spanloom._schema.span import Error, Span
from spanloom._viewer.screens.lists import conversation
from spanloom._viewer.story import DiffView, StoryView, diff_view, finding_views, story_view

_LARGEST_PLAIN = 2_000_000
# Named one by one, so that an attribute added later is withheld until someone has judged it.
_STRUCTURAL_ATTRS = frozenset(
    {
        Attr.ATTEMPT,
        Attr.CALL_ID,
        Attr.FINISH_REASON,
        Attr.FROM,
        Attr.HANDOFFS,
        Attr.HINT,
        Attr.INFERRED,
        Attr.INTERRUPT_ID,
        Attr.MAIN,
        Attr.OPERATION,
        Attr.SERVER,
        Attr.STEP,
        Attr.TIME_TO_FIRST_TOKEN_MS,
        Attr.TO,
        Attr.TOPOLOGY,
        Attr.TRIGGERED,
        Attr.TRIGGERS,
        FEE,
    }
)
_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This trace needs JavaScript. It makes no request to any other site.</noscript>
<div id="app"></div>
{data}
<script>{script}</script>
</body>
</html>
"""


class HasRun(Protocol):
    @property
    def run(self) -> Run: ...


def render_html(run: Run | HasRun | Sequence[Run | HasRun], *, content: bool = True) -> str:
    """Make a page that shows a run, or several with a list, and works offline.

    A paused run and its resume read as one story if both are given.
    `content=False` leaves out prompts, results and the messages of errors.
    """
    given = run if isinstance(run, list | tuple) else [run]
    runs = [_as_run(each) for each in given]
    if not runs:
        raise SettingError("render_html got an empty list; give it at least one run")
    views = [_view(story, content) for story in stories(runs)]
    title = views[0].headline.name if len(views) == 1 else f"{len(runs):,} runs"
    return _page(f"{title} · Spanloom", _story_blocks(views))


def session_page(runs: Sequence[Run], content: bool) -> str:
    """Make a page that shows a session's runs, oldest first, as a conversation."""
    views = [_view(story, content) for story in stories(runs)]
    if not content:
        runs = list(map(_without_content, runs))
    blocks = [_block("session", conversation(runs, runs)), *_story_blocks(views)]
    return _page(f"Session {runs[0].session_id} · Spanloom", blocks)


def diff_page(old: Run, new: Run, related: Sequence[Run]) -> str:
    return _page("Diff · Spanloom", [_block("diff", diff_view(old, new, related))])


def comparison_page(title: str, comparison: object, diffs: Iterable[DiffView]) -> str:
    """Make a page of two experiments, as spanloom-evals compares them, and of each case's diff."""
    blocks = [_block("comparison", comparison)]
    for place, diff in enumerate(diffs):
        blocks.append(_block(f"diff-{place}", diff))
    return _page(f"{title} · Spanloom", blocks)


def served_page() -> str:
    """Make the viewer without data, which it fetches from `api/` beside its own address."""
    return _page("Spanloom", [], connect="'self'")


def notebook_frame(run: Run) -> str:
    """Put a run's page in a frame, whose sandbox keeps it from the notebook and its kernel."""
    return (
        f'<iframe title="Spanloom run {html.escape(run.id[:8])}" sandbox="allow-scripts" '
        'allow="clipboard-write *" '
        'style="width: 100%; height: 720px; border: 1px solid #8884; border-radius: 8px" '
        f'srcdoc="{html.escape(render_html(run))}"></iframe>'
    )


def _as_run(given: object) -> Run:
    run = getattr(given, "run", given)
    if isinstance(run, Run):
        return run
    if isinstance(run, RunSummary):
        raise SettingError("render_html needs a run's spans; pass spanloom.get_run(summary.id)")
    raise SettingError(
        f"render_html needs a run, such as spanloom.get_run('last'), not {type(run).__name__}"
    )


def _view(story: list[Run], content: bool) -> StoryView:
    if content:
        return story_view(story)
    view = story_view(list(map(_without_content, story)), has_content=False)
    # Only the replies tell which model call asked for a tool, and so what a finding cost.
    return structs.replace(view, findings=finding_views(story, has_content=False))


def _without_content(run: Run) -> Run:
    """Keep only names, statuses, times, tokens, costs and the types of errors."""
    return structs.replace(
        run,
        question=None,
        answer=None,
        tags=None,
        user_id=None,
        metadata={},
        media={},
        scores=[structs.replace(score, comment=None) for score in run.scores],
        error=_type_only(run.error),
        findings=[],
        spans=list(map(_span_without_content, run.spans)),
        marks=[structs.replace(mark, attrs={}) for mark in run.marks],
    )


def _span_without_content(span: Span) -> Span:
    attrs = {}
    # An app's own attributes can hold anything, under any name.
    if span.actor != "app":
        attrs = {key: value for key, value in span.attrs.items() if key in _STRUCTURAL_ATTRS}
    return structs.replace(span, input=None, output=None, attrs=attrs, error=_type_only(span.error))


def _type_only(error: Error | None) -> Error | None:
    """Drop the message and the traceback, which often quote the value that caused them."""
    return error and Error(error.type)


def _story_blocks(views: list[StoryView]) -> list[str]:
    """Give each story a block of its own, so that the browser parses only the one it opens."""
    blocks = [_block("stories", [view.headline for view in views])]
    for place, view in enumerate(views):
        # The lanes are nearly half of a story, and can wait until they are looked at.
        parts = structs.asdict(view) | {"lanes": _compressed_if_large(view.lanes)}
        blocks.append(_block(f"story-{place}", _compressed_if_large(parts)))
    return blocks


def _compressed_if_large(value: object) -> msgspec.Raw | bytes:
    """Encode a value. A browser inflates a large one sooner than it reads it as HTML."""
    text = msgspec.json.encode(value)
    if len(text) <= _LARGEST_PLAIN:
        return msgspec.Raw(text)
    return gzip.compress(text, 3, mtime=0)


def _block(name: str, value: object) -> str:
    # Without "<", no text can end the element or open a comment in it.
    text = msgspec.json.encode(value).decode().replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{text}</script>'


def _page(title: str, blocks: list[str], connect: str = "'none'") -> str:
    """Put the blocks of data and the viewer together. `connect` is where it may send requests."""
    bundle = resources.files(__package__) / "bundle"
    script = (bundle / "viewer.js").read_text("utf-8")
    style = (bundle / "viewer.css").read_text("utf-8")
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        f"img-src data:; media-src data:; connect-src {connect}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'"
    )
    data = "\n".join(blocks)
    return _PAGE.format(
        policy=policy, title=html.escape(title), style=style, data=data, script=script
    )


def _hash_source(text: str) -> str:
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
