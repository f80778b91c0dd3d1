"""Where times and ids come from. Tests swap them for predictable ones."""

import random
import time

from spanloom._safety.forking import in_forked_child

# Our own generator: the app may seed the shared one, and must see the same numbers with us on.
_random = random.Random()
in_forked_child(_random.seed)

steady_clock = time.perf_counter
peek_clock = time.perf_counter
"""For what is no start or end of a span, and so must not move a test's clock."""
random_bits = _random.getrandbits


def wall_offset() -> float:
    """What to add to the steady clock to get the time of day."""
    return time.time() - time.perf_counter()


def new_span_id() -> str:
    return f"{random_bits(64):016x}"


def new_run_id() -> str:
    return f"{random_bits(128):032x}"
