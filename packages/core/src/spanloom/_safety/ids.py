"""Random ids from a generator of our own.

The app may seed the shared one, and must see the same numbers with us on. `os.urandom` would give
up Python's lock, which a busy app is slow to hand back.
"""

import random

from spanloom._safety.forking import in_forked_child

_generator = random.Random()
in_forked_child(_generator.seed)

random_bits = _generator.getrandbits


def random_id() -> str:
    """Return 16 hexadecimal digits."""
    return f"{random_bits(64):016x}"
