"""Which WebSockets and gRPC methods reach a model, and which reader a socket needs."""

import functools
import importlib
import re

from spanloom._calls.providers.conversation import Conversation
from spanloom._calls.providers.free_routes import is_providers

# By the ending of the path: the reader's module and class, which load with the first such socket.
_CONVERSATIONS = {
    r"/responses": ("responses_socket", "ResponsesSocket"),
    r"/realtime": ("realtime", "RealtimeSession"),
    r"/live/sessions(?:/[^/]+/(?:attach|fork))?": ("openai_live", "LiveSession"),
    r"[./]BidiGenerateContent(?:Constrained)?": ("gemini_live", "GeminiLiveSession"),
    r"/interactions/live": ("gemini_live", "LiveInteraction"),
}
# Other servers have sockets at `/realtime` too. These forms are a model's at any host.
_AT_ANY_HOST = (
    r"/v1/(?:responses|live/sessions|realtime/translations)\b|/interactions/live\b"
    r"|/realtime/?\?(?:.*&)?(?:model|deployment|intent|call_id)=|/ws/google\.(?:ai|cloud)\."
)

_GRPC_PROVIDERS = r"/(?:google\.cloud\.aiplatform|google\.ai\.generativelanguage|xai_api)\."
_FREE_GRPC_METHODS = (
    # xAI's `GetCompletion` is a model call.
    r"/(?:Get(?!Completion)|List|Delete|Cancel|Update|Pause|Wait)\w*$|/(?:Count\w*|Compute)Tokens$"
    r"|\.(?:Auth|Files|Models|Tokenize)/"
    r"|\.(?:File|Permission|Dataset|Metadata|Tensorboard|Session|Feature\w+|Match|Index\w*)Service/"
)


def conversation_at(url: str) -> type[Conversation] | None:
    """Return the reader for a socket at this URL. Only its events can confirm the choice."""
    path = url.partition("?")[0].rstrip("/")
    for ending, (module, name) in _CONVERSATIONS.items():
        if re.search(f"{ending}$", path):
            found = importlib.import_module(f"{__package__}.{module}")
            conversation: type[Conversation] = getattr(found, name)
            return conversation
    return None


def is_model_socket(url: str) -> bool:
    """Whether the URL alone shows that a socket may be billed."""
    return is_providers(_host_of(url)) or re.search(_AT_ANY_HOST, url) is not None


def _host_of(url: str) -> str:
    """Return the host and port, without a login. Unlike a parser, this takes any text."""
    return re.split("[/?]", url.partition("//")[2], maxsplit=1)[0].rpartition("@")[2]


@functools.lru_cache(maxsize=1024)
def is_billed_grpc(method: str) -> bool:
    """Whether a gRPC method is a provider's, and is not known to be free."""
    return bool(re.match(_GRPC_PROVIDERS, method)) and not re.search(_FREE_GRPC_METHODS, method)
