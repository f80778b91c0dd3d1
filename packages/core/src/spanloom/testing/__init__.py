"""Help for those who test an adapter, a sink or their own tracing.

The contract suites need pytest, and stand apart in `spanloom.testing.contracts`.
"""

from spanloom._stores.memory import MemorySink
from spanloom.testing._isolation import capture, fixed_clock_and_ids, isolated
from spanloom.testing._runs import Runs, outline, watch

__all__ = ["MemorySink", "Runs", "capture", "fixed_clock_and_ids", "isolated", "outline", "watch"]
