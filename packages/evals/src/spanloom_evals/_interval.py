"""A 95% interval for the mean of paired differences, which holds for a few true-or-false cases."""

import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)


def interval(old: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """Give the bounds for how much higher `new` is on average than `old`, case by case.

    Student's interval has no width when a few cases all moved alike, or none did. So two cases
    are added, one that rose and one that fell, each by the largest move seen. For true and false
    that is the adjustment of Bonett and Price (2012).
    """
    moves = [after - before for before, after in zip(old, new, strict=True)]
    scores = [*old, *new]
    is_share = all(0 <= score <= 1 for score in scores)
    largest = max(map(abs, moves))
    if math.isclose(largest, 0, abs_tol=1e-12):
        largest = 1.0 if is_share else max(map(abs, scores))

    padded = [*moves, largest, -largest]
    centre = statistics.fmean(padded)
    margin = _student(len(padded) - 1) * statistics.stdev(padded) / math.sqrt(len(padded))
    if is_share:
        return max(centre - margin, -1.0), min(centre + margin, 1.0)
    return centre - margin, centre + margin


def _student(degrees: int) -> float:
    """Give the 97.5th percentile of Student's t by Fisher's series, to 1% from two degrees up."""
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return math.fsum(term / degrees**power for power, term in enumerate(terms))
