# The public names. lazy_loader reads this file, and imports each name on its first use.

from ._cases import Case, case_from_run
from ._comparison import Comparison, compare
from ._experiment import Experiment, aevaluate, evaluate
from ._judge import judge
from ._scorers import called_tools, contains, exact_match
from ._trials import Trial

__all__ = [
    "Case",
    "Comparison",
    "Experiment",
    "Trial",
    "aevaluate",
    "called_tools",
    "case_from_run",
    "compare",
    "contains",
    "evaluate",
    "exact_match",
    "judge",
]
