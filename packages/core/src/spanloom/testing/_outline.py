"""A run's tree as text that a test can compare."""

from spanloom._reports.notes import span_notes
from spanloom._runs.tree import Tree
from spanloom._schema.run import Run
from spanloom._schema.span import Span


def outline(run: Run, *, ordered: bool = True) -> str:
    """Give a run as indented text, a line a span: `node fetch (step 2, attempt 1) [error]`.

    With `ordered=False` siblings are sorted, for work that runs in parallel.
    """
    tree = Tree(run.spans)

    def lines(span: Span, indent: str) -> str:
        notes = ", ".join(span_notes(span))
        line = f"{indent}{span.kind} {span.name}{notes and f' ({notes})'}"
        line += "" if span.status == "ok" else f" [{span.status}]"
        below = [lines(child, indent + "  ") for child in tree.children(span)]
        return "\n".join([line, *(below if ordered else sorted(below))])

    return lines(tree.root, "")
