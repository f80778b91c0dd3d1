"""The built-in rules, in the order in which their findings are shown."""

from spanloom._findings.caching import cache_misses
from spanloom._findings.calls import failed_replies, truncated, unpriced
from spanloom._findings.growth import context_growth
from spanloom._findings.repeats import handoff_loops, retries, tool_loops

RULES = (
    tool_loops,
    handoff_loops,
    retries,
    cache_misses,
    context_growth,
    truncated,
    failed_replies,
    unpriced,
)
