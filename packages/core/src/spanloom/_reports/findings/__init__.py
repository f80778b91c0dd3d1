"""The built-in findings, which point out what a run wasted.

A rule is a pure function from a run to its findings. To add one, write it in this folder, list it
in `RULES`, and give it a row in docs/findings.md.
"""

from spanloom._reports.findings import calls, prompts, repeats

RULES = (
    repeats.tool_loops,
    repeats.handoff_loops,
    repeats.retries,
    prompts.cache_misses,
    prompts.context_growth,
    calls.truncated,
    calls.failed_replies,
    calls.unpriced,
)
"""In the order in which their findings are shown."""
