"""Figures of a run, for programs and plug-ins: the same ones that the commands show."""

from spanloom._reports.costs import cost_rows
from spanloom._reports.diff.comparison import compare as diff_runs
from spanloom._reports.diff.description import row_of as diff_row
from spanloom._reports.diff.description import summary_lines as diff_summary
from spanloom._reports.formats import counted, duration, figure, money, price_note, shortened
from spanloom._reports.markdown import code as code_span
from spanloom._reports.notes import footnotes
from spanloom._reports.previews import preview
from spanloom._reports.stories import busy_ms
from spanloom._runs.totals import Totals, totals
from spanloom._runs.tree import Tree, owners
from spanloom._schema.queries import CostRow

__all__ = [
    "CostRow",
    "Totals",
    "Tree",
    "busy_ms",
    "code_span",
    "cost_rows",
    "counted",
    "diff_row",
    "diff_runs",
    "diff_summary",
    "duration",
    "figure",
    "footnotes",
    "money",
    "owners",
    "preview",
    "price_note",
    "shortened",
    "totals",
]
