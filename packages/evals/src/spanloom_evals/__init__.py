"""Is the new prompt better? Experiments, scorers and judges, on ordinary runs and scores."""

from spanloom_evals._cases import Case, case_from_run
from spanloom_evals._comparison import Comparison, compare
from spanloom_evals._experiment import Experiment, aevaluate, evaluate
from spanloom_evals._judge import judge
from spanloom_evals._scorers import called_tools, contains, exact_match
from spanloom_evals._trials import Trial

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
