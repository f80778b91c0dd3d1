"""Counts and scores, in words."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float | None, sign: str = "") -> str:
    """Format a score with three digits, or a large one whole. `sign` is "+" for a difference."""
    if value is None:
        return "unknown"
    if abs(value) >= 100:
        return f"{value:{sign},.0f}"
    return f"{round(value, 12) + 0.0:{sign}.3g}"
