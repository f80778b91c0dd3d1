"""Switch on the wrappers through which the context follows the work."""

from spanloom._export.pool import is_ours
from spanloom._record import responses, threads
from spanloom._settings.settings import is_disabled

_is_installed = False


def install() -> None:
    """Called wherever a context begins. Until the first one, there is nothing to carry."""
    global _is_installed
    if _is_installed or is_disabled() or is_ours.get():
        return
    threads.install()
    responses.install()
    # Only now, so that no other thread hands off work before the wrappers are there.
    _is_installed = True
