"""Where times and ids come from. Tests swap them for predictable ones."""

import time

from spanloom._safety import forks

steady_clock = time.perf_counter
peek_clock = time.perf_counter
"""For what is no start or end of a span, and so must not move a test's clock."""
random_bits = forks.random_bits


def wall_offset() -> float:
    """What to add to the steady clock to get the time of day."""
    return time.time() - time.perf_counter()


def new_span_id() -> str:
    return f"{random_bits(64):016x}"


def new_run_id() -> str:
    return f"{random_bits(128):032x}"
