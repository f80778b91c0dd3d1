"""A run's spans as a tree: how to make one, and walk it. Nothing recurses, so depth is no limit."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import structs

from spanloom._schema.attrs import Attr
from spanloom._schema.span import Span

_PLACEHOLDER_ID = "0" * 16


class Tree:
    """An index over the spans of a run, whose root comes first."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.root = spans[0]
        self.by_id = {span.id: span for span in spans}
        self._children: dict[str | None, list[Span]] = {}
        for span in spans:
            self._children.setdefault(span.parent_id, []).append(span)

    def children(self, span: Span) -> list[Span]:
        """Return a span's children, in start order."""
        return self._children.get(span.id, [])

    def ancestors(self, span: Span) -> Iterator[Span]:
        """Yield a span's parent, and so on up to the root."""
        while span.parent_id is not None:
            span = self.by_id[span.parent_id]
            yield span

    def walk(self, top: Span | None = None) -> Iterator[tuple[Span, int]]:
        """Yield `top`, by default the root, and all below it, depth first, each with its depth."""
        stack = [(top or self.root, 0)]
        while stack:
            span, depth = stack.pop()
            yield span, depth
            stack.extend((child, depth + 1) for child in reversed(self.children(span)))


def parts_of(tree: Tree) -> dict[str, str]:
    """Give each span the id of the span at which the run entered its process."""
    entries: dict[str, str] = {}
    for span, _ in tree.walk():
        if span.parent_id is None or span.attrs.get(Attr.REMOTE_PARENT):
            entries[span.id] = span.id
        else:
            entries[span.id] = entries[span.parent_id]
    return entries


def owners(tree: Tree, kind: Literal["node", "agent"]) -> dict[str, str | None]:
    """Give each span the path of its innermost node, or the name of its innermost agent."""
    known: dict[str | None, str | None] = {tree.root.parent_id: None}
    return {span.id: owner_of(span, kind, tree.by_id, known) for span, _ in tree.walk()}


def owner_of(
    span: Span, kind: str, by_id: dict[str, Span], known: dict[str | None, str | None]
) -> str | None:
    """Return one span's owner, as `owners` does.

    `known` holds the owners that were found so far, by span. It begins as `{None: None}`.
    """
    path = [span]
    while path[-1].parent_id not in known:
        path.append(by_id[path[-1].parent_id or ""])
    owner = known[path[-1].parent_id]
    for step in reversed(path):
        if step.kind == kind == "node" and owner:
            owner = f"{owner}/{step.name}"
        elif step.kind == kind:
            owner = step.name
        known[step.id] = owner
    return owner


def one_tree(spans: list[Span], first_seen: datetime) -> list[Span]:
    """Make one tree of whatever spans arrived. Returns them in start order, the root first.

    A span whose parent is missing joins the root. If the root is missing, one is made up.
    """
    spans = sorted(spans, key=lambda span: (span.started_at, span.id))
    root = next((span for span in spans if span.parent_id is None), None)
    if root is None:
        root = _missing_root(spans, first_seen)
    spans = [root, *(span for span in spans if span.id != root.id)]
    if _each_follows_its_parent(spans):
        return spans
    strays = _strays(spans)
    for place, span in enumerate(spans):
        if span.id in strays:
            spans[place] = structs.replace(span, parent_id=root.id)
    return spans


def _each_follows_its_parent(spans: list[Span]) -> bool:
    """Whether the spans are plainly one tree, as those of nearly every run are."""
    seen: set[str | None] = {spans[0].id}
    for span in spans[1:]:
        if span.parent_id not in seen:
            return False
        seen.add(span.id)
    return True


def _strays(spans: list[Span]) -> set[str]:
    """Return the ids of the spans that must join the root, for all to be reached from it."""
    tree = Tree(spans)
    reached = {span.id for span, _ in tree.walk()}
    strays = set()
    # Orphans go first, so that only a true cycle loses a link that could have been kept.
    for span in sorted(spans, key=lambda span: span.parent_id in tree.by_id):
        if span.id in reached:
            continue
        strays.add(span.id)
        pending = [span]
        while pending:
            below = pending.pop()
            reached.add(below.id)
            pending += [child for child in tree.children(below) if child.id not in reached]
    return strays


def _missing_root(spans: list[Span], first_seen: datetime) -> Span:
    """Return a root for spans that have none.

    A caller in another process may never report, so its callees do not wait for it.
    """
    root = Span(id=_PLACEHOLDER_ID, kind="run", name="(root not recorded)", started_at=first_seen)
    known = {span.id for span in spans}
    tops = [span for span in spans if span.parent_id not in known]
    if not tops or not all(span.attrs.get(Attr.REMOTE_PARENT) for span in tops):
        return root
    if len(tops) == 1:
        return structs.replace(tops[0], parent_id=None)
    statuses = [span.status for span in tops]
    if "running" in statuses:
        return root
    if "error" in statuses:
        root.status = "error"
    else:
        root.status = next((status for status in statuses if status != "ok"), "ok")
    root.duration_ms = max(_ms_until_end(span, first_seen) for span in tops)
    return root


def _ms_until_end(span: Span, since: datetime) -> float:
    waited_ms = (span.started_at - since).total_seconds() * 1000
    return round(waited_ms + (span.duration_ms or 0), 3)
