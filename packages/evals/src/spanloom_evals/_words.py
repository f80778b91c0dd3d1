"""Counts, lists and scores, in words."""

_MOST_NAMED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str]) -> str:
    """Name the first few, and count the rest."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def label_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items())


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def figure(value: float | None, sign: str = "") -> str:
    """Format a score with three digits, or a large one whole. `sign` is "+" for a difference."""
    if value is None:
        return "unknown"
    if abs(value) >= 100:
        return f"{value:{sign},.0f}"
    return f"{round(value, 12) + 0.0:{sign}.3g}"
