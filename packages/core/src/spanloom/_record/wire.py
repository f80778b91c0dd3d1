"""Switch the wire on, and decide which requests of the process are recorded.

Calls within traced work are always recorded. The `clients` adapter adds all the others.
"""

from typing import TYPE_CHECKING

from spanloom._calls.http import hooks
from spanloom._calls.providers import routes
from spanloom._calls.providers.batches import may_be_results
from spanloom._calls.providers.routes import find_api
from spanloom._plugins import adapters
from spanloom._plugins.specs import Adapter, hookimpl
from spanloom._record.context import find_span
from spanloom._safety.guard import guarded
from spanloom._settings import settings

if TYPE_CHECKING:
    from spanloom._calls.http.websockets import SocketWatcher

ADAPTER = "clients"

in_background: dict[str, object] = {}
"""The calls that run in the background and have not finished, by their response ids."""


@guarded
def watch_calls() -> None:
    """Record the model calls that are sent within a framework's spans, and bill them as sent.

    `autolog()` does this. An adapter that also works without it calls this as each run starts.
    """
    if not hooks.is_watching and not settings.is_disabled():
        hooks.set_watcher(_watch, _Listener())


def stop_watching() -> None:
    hooks.set_watcher(None)


def is_recorded_here() -> bool:
    """Whether a model call that the caller sends now is to be recorded."""
    if ADAPTER in adapters.enabled:
        return True
    span = find_span()
    if adapters.enabled:
        return span is not None
    while span is not None and span.actor != "framework":
        span = span.parent
    return span is not None


def _watch(route: hooks.Route, read: hooks.ReadRequest) -> hooks.Found:
    """Take the first look at a request. Other traffic gets no further."""
    api = find_api(*route)
    is_download = may_be_results(route[0], route[1])
    if not (api or is_download or in_background) or not is_recorded_here():
        return None
    request = read()
    if request is None:
        return None
    # The write path loads with the first model call, and not while an HTTP library is imported.
    if is_download:
        from spanloom._record import batches

        return batches.begin(request)
    from spanloom._record import calls

    return calls.begin(api, request) if api else calls.begin_poll(route[1], request)


class _Listener:
    """Takes the first look at a WebSocket or a gRPC call."""

    @guarded
    def watcher_for(self, url: str) -> "SocketWatcher | None":
        conversation = routes.conversation_at(url)
        if conversation is None:
            return None
        from spanloom._record.sockets import SocketSpans

        return SocketSpans(url, conversation)

    def unread_socket(self, url: str) -> hooks.Finish | None:
        if not (routes.is_model_socket(url) and is_recorded_here()):
            return None
        from spanloom._record import calls

        return calls.begin_socket(url)

    def grpc_call(self, method: str, model: str | None) -> hooks.Finish | None:
        if not is_recorded_here():
            return None
        from spanloom._record import calls

        return calls.begin_grpc(method, model)


def _demo() -> None:
    from spanloom._record.demo import run

    run()


@hookimpl
def spanloom_adapters() -> list[Adapter]:
    module, *other_modules = hooks.HOOKS
    adapter = Adapter(
        name=ADAPTER,
        module=module,
        other_modules=tuple(other_modules),
        distribution=module,
        attach=lambda **options: watch_calls(),
        options=("replayable",),
        demo=_demo,
    )
    return [adapter]
