"""Walk a run's spans as a tree. Nothing here recurses, so depth is no limit."""

from collections.abc import Iterator, Sequence
from typing import Literal

from spanloom._schema.attrs import Attr
from spanloom._schema.span import Span


class Tree:
    """An index over the spans of a run, whose root comes first."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.root = spans[0]
        self.by_id = {span.id: span for span in spans}
        self._children: dict[str | None, list[Span]] = {}
        for span in spans:
            self._children.setdefault(span.parent_id, []).append(span)

    def children(self, span: Span) -> list[Span]:
        """In start order."""
        return self._children.get(span.id, [])

    def ancestors(self, span: Span) -> Iterator[Span]:
        """From the parent up to the root."""
        while span.parent_id is not None:
            span = self.by_id[span.parent_id]
            yield span

    def walk(self, top: Span | None = None) -> Iterator[tuple[Span, int]]:
        """`top`, by default the root, and all below it, depth first, each with its depth."""
        stack = [(top or self.root, 0)]
        while stack:
            span, depth = stack.pop()
            yield span, depth
            stack.extend((child, depth + 1) for child in reversed(self.children(span)))


def parts_of(tree: Tree) -> dict[str, str]:
    """For each span, the id of the span at which the run entered its process."""
    found: dict[str, str] = {}
    for span, _ in tree.walk():
        is_top = span.parent_id is None or span.attrs.get(Attr.REMOTE_PARENT)
        found[span.id] = span.id if is_top else found[span.parent_id or ""]
    return found


def owners(tree: Tree, kind: Literal["node", "agent"]) -> dict[str, str | None]:
    """Give each span the path of its innermost node, or the name of its innermost agent."""
    known: dict[str | None, str | None] = {tree.root.parent_id: None}
    return {span.id: owner_of(span, kind, tree.by_id, known) for span, _ in tree.walk()}


def owner_of(
    span: Span, kind: str, by_id: dict[str, Span], known: dict[str | None, str | None]
) -> str | None:
    """The same for one span. `known` begins as `{None: None}`, and is filled on the way."""
    path, above = [span], span.parent_id
    while above not in known:
        path.append(by_id[above or ""])
        above = path[-1].parent_id
    owner = known[above]
    for each in reversed(path):
        if each.kind == kind:
            owner = f"{owner}/{each.name}" if owner and kind == "node" else each.name
        known[each.id] = owner
    return owner
