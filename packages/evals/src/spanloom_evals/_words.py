"""Lists and scores, in words."""

from spanloom import reports

_MOST_NAMED = 5


def listed(names: list[str]) -> str:
    """Name the first few, and count the rest."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def label_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items())


def figure(value: float | None, sign: str = "") -> str:
    """Format a score as `spanloom cost` does. `sign` is "+" for a difference."""
    if value is None:
        return "unknown"
    # Equal means may differ in their last bits.
    rounded = round(value, 12)
    return (sign if rounded >= 0 else "") + reports.figure(rounded)
