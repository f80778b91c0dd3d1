"""What a plug-in needs to take part in `spanloom record`.

Its `spanloom_extensions("record")` returns a function from `max_cost`, or None, to a `Tap`.
"""

from spanloom._launcher.process import exit_like, run_at_startup
from spanloom._launcher.recorder import Recording, Tap
from spanloom._launcher.signature import trusted_command

__all__ = ["Recording", "Tap", "exit_like", "run_at_startup", "trusted_command"]
