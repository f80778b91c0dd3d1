"""Which requests, WebSockets and gRPC methods reach a model, and which reader each needs.

To add a route, add its ending to `APIS`. A new format also needs a `Reader`, in the `READERS` of
the module that its row names. Every request of the process passes here, so no reader is imported
until it is needed.
"""

import functools
import importlib
import re
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from spanloom._calls.providers.conversation import Conversation
from spanloom._schema.errors import SettingError

if TYPE_CHECKING:
    from spanloom._calls.providers.reader import Reader


class Api(NamedTuple):
    module: str
    """The module of this folder that has its reader."""
    endings: tuple[str, ...] = ()
    """Patterns for the end of a POST's path. Each ends in a plain word, or in one and an id."""


_VERTEX_CLAUDE = "/anthropic/models/(?!count-tokens)[^/]+"
_VERTEX_MISTRAL = "/publishers/mistralai/models/(?!mistral-ocr)[^/]+"
_VERTEX_OCR = "/publishers/mistralai/models/mistral-ocr[^/]*"

# Of two endings with the same last word, the earlier wins.
APIS = {
    "ollama": Api("ollama", ("/api/chat", "/api/generate")),
    "ollama-embeddings": Api("ollama", ("/api/embeddings", "/api/embed")),
    "chat": Api(
        "openai",
        (
            "/chat/completions",
            f"{_VERTEX_MISTRAL}:rawPredict",
            f"{_VERTEX_MISTRAL}:streamRawPredict",
        ),
    ),
    "completions": Api("openai", ("/completions",)),
    "embeddings": Api("openai", ("/embeddings",)),
    "images": Api("openai", ("/images/generations", "/images/edits", "/images/variations")),
    "speech": Api("openai", ("/audio/speech",)),
    "transcription": Api("openai", ("/audio/transcriptions", "/audio/translations")),
    "responses": Api("openai_responses", ("/responses",)),
    "compaction": Api("openai_responses", ("/responses/compact",)),
    "realtime": Api("openai_voice"),
    "live": Api("openai_voice"),
    "anthropic": Api(
        "anthropic",
        (
            # A message in a thread of the Assistants API is only stored.
            "^(?!.*/threads/).*/messages",
            f"{_VERTEX_CLAUDE}:rawPredict",
            f"{_VERTEX_CLAUDE}:streamRawPredict",
            r"/model/.*anthropic\..+/invoke",
            r"/model/.*anthropic\..+/invoke-with-response-stream",
        ),
    ),
    "gemini": Api("gemini", (":generateContent", ":streamGenerateContent")),
    "gemini-embeddings": Api(
        "gemini", (":embedContent", ":batchEmbedContents", "/models/[^/]*embedding[^/]*:predict")
    ),
    "gemini-interactions": Api("gemini", (r"/v1\w*(?:/projects/.+)?/interactions",)),
    "bedrock": Api("bedrock", ("/model/.+/converse", "/model/.+/converse-stream")),
    "bedrock-invoke": Api("bedrock", ("/model/.+/invoke", "/model/.+/invoke-with-response-stream")),
    "other": Api(
        "other_routes",
        (
            "/decisions",
            "/rerank",
            "/(?:v1|azure)/ocr",
            "/v[12]/embed",
            "/v[12]/chat",
            f"{_VERTEX_OCR}:rawPredict",
            f"{_VERTEX_OCR}:streamRawPredict",
        ),
    ),
    # The rest are billed work whose reply does not say what it costs. Other servers have these
    # paths too, so the body decides, except for a service.
    "job": Api(
        "other_routes",
        (
            "/videos",
            "/videos/edits",
            "/videos/extensions",
            "/videos/[^/]+/remix",
            "/batches",
            "/(?:publishers/[^/]+/models/|models/imagen)[^/]+:predict",
            ":predictLongRunning",
            ":batchGenerateContent",
            ":asyncBatchEmbedContent",
        ),
    ),
    "hosted-run": Api(
        "other_routes", ("/sessions/[^/]+/events", "/evals/[^/]+/runs", "/agents/[^/]+")
    ),
    "service": Api(
        "other_routes",
        (
            # OpenAI
            "/v1/agents/sessions",
            "/fine_tuning/jobs",
            "/fine_tuning/alpha/graders/run",
            "/v1/threads/runs",
            "/threads/thread_[^/]+/runs",
            "/runs/run_[^/]+/submit_tool_outputs",
            # Google
            "/cachedContents",
            "/tunedModels",
            "/tuningJobs",
            "/batchPredictionJobs",
            # Bedrock
            "/retrieveAndGenerate",
            "/retrieveAndGenerateStream",
            "/agenticRetrieveStream",
            "/agentAliases/[^/]+/sessions/[^/]+/text",
            "/flows/[^/]+/aliases/[^/]+",
            "/flows/[^/]+/aliases/[^/]+/executions",
            "/guardrail/.+/version/[^/]+/apply",
            "/async-invoke",
            "/model-invocation-job",
            "/model-customization-jobs",
        ),
    ),
    "remote-graph": Api(
        "other_routes", ("/runs", "/runs/stream", "/runs/wait", "/threads/[^/]+/commands")
    ),
    "unknown": Api("other_routes"),
}
_MODEL_IN_PATH = r"/deployments/([^/]+)/|/model/(.+)/[\w-]+$|/(?:models|tunedModels)/([^/]+):\w+$"

_HOSTS = (
    r"(?:.+\.)?api\.openai\.com|.+\.(?:openai|services\.ai)\.azure\.com|api\.anthropic\.com"
    r"|(?:generativelanguage|(?:[\w-]+-)?aiplatform(?:\.\w+\.rep)?)\.googleapis\.com"
    r"|bedrock-(?:runtime|agent-runtime|mantle)(?:-fips)?\.[\w-]+\.(?:amazonaws\.com|api\.aws)"
    r"|openrouter\.ai|api\.(?:groq|deepseek|voyageai|cohere)\.com|api\.together\.xyz"
    r"|api\.(?:x|z|mistral|together|cohere|cerebras|fireworks|perplexity|moonshot)\.ai"
)
_ID = "[^/]+"
# All that is under these stores or manages things. What storage costs is no call's cost.
_FREE_RESOURCES = (
    *("files", "uploads", "vector_stores", "fileSearchStores", "memory_stores", "history_stores"),
    *("skills", "assistants", "environments", "vaults", "credentials", "tunnels", "user_profiles"),
    *("organizations?", "compliance", "webhooks", "webhook_endpoints", "traces", "oauth", "keys"),
    *("voice_consents", "chatkit", "tags"),
)
_FREE_ENDINGS = (
    # Counting tokens, and moderation.
    *("count_tokens", "count-tokens(?::rawPredict)?", "countTokens", "computeTokens"),
    *("input_tokens", "(?:de)?tokenize(?:r|-text)?", "estimate-token-count", "moderations"),
    # Stopping work, or asking how it goes.
    *("cancel", "stop", "pause", "archive", "hangup", "reject", "refer", "fetchPredictOperation"),
    # Keys for a browser.
    *("client_secrets", "auth_tokens", "realtime/(?:transcription_)?sessions"),
    # Defining or changing what runs later.
    *(f"agents(?:/(?!sessions|completions){_ID})?", f"automations(?:/{_ID})?", f"evals(?:/{_ID})?"),
    *(f"deployments(?:/{_ID})?", "triggers", "graders/validate", f"chat/completions/{_ID}"),
    *(f"threads(?:/thread_{_ID}(?:/messages|/(?:messages|runs)/{_ID})?)?", f"roles(?:/{_ID})?"),
    *(f"sessions/{_ID}(?:/resources(?:/{_ID})?)?",),
)
_FREE = rf"/(?:{'|'.join(_FREE_RESOURCES)})(?:[/:]|$)|[/:](?:{'|'.join(_FREE_ENDINGS)})$"
# At another provider, the same path starts billed work.
_FREE_AT = {
    r"openai\.com|azure\.com": "/conversations",
    "bedrock-agent-runtime": "^/sessions/",
}

# By the ending of the path: the reader's module and class, which load with the first such socket.
_CONVERSATIONS = {
    r"/responses": ("openai_responses", "ResponsesSocket"),
    r"/realtime": ("openai_voice", "RealtimeSession"),
    r"/live/sessions(?:/[^/]+/(?:attach|fork))?": ("openai_voice", "LiveSession"),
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


def find_api(method: str, path: str, host: str = "") -> str | None:
    """Find the API that a request with this method and path would be a call to, for `ModelCall`.

    At a provider's `host`, a route that is neither known nor free gives `unknown`.
    """
    return _api_of_post(path, host) if method == "POST" else None


def _routes_by_word() -> dict[str, list[tuple[str, str]]]:
    """Index each ending and its API by its last word, so that most paths need no pattern."""
    routes: dict[str, list[tuple[str, str]]] = {}
    for name, api in APIS.items():
        for ending in api.endings:
            word = re.split("[/:]", ending.removesuffix("/[^/]+"))[-1]
            routes.setdefault(word, []).append((f"{ending}$", name))
    return routes


_ROUTES = _routes_by_word()


@functools.lru_cache(maxsize=256)
def _api_of_post(path: str, host: str) -> str | None:
    words = path.replace(":", "/").rsplit("/", 2)
    for word in reversed(words):
        for pattern, api in _ROUTES.get(word, ()):
            if re.search(pattern, path):
                return api
    if is_providers(host) and may_be_billed(host, urlsplit(path).path):
        return "unknown"
    return None


@functools.cache
def reader_of(api: str) -> "Reader":
    """Import and return the reader of an API."""
    if api not in APIS:
        raise SettingError(f"there is no API named {api!r}; choose from {', '.join(APIS)}")
    module = importlib.import_module(f"{__package__}.{APIS[api].module}")
    reader: Reader = module.READERS[api]
    return reader


def model_in(path: str) -> str | None:
    """Return the model that a path names, as those of Azure, Bedrock and Gemini do."""
    found = re.search(_MODEL_IN_PATH, path)
    if found is None:
        return None
    return unquote(found[1] or found[2] or found[3])


def host_of(url: str) -> str | None:
    """Return the host of a URL as `Billing.host` takes it: no login, and no default port."""
    address = re.split("[/?#]", url.partition("//")[2], maxsplit=1)[0]
    return address.rpartition("@")[2].lower().removesuffix(":443") or None


@functools.lru_cache(maxsize=1024)
def is_providers(host: str) -> bool:
    """Whether a model provider, and nobody else, answers at this host."""
    return re.fullmatch(_HOSTS, host.lower().removesuffix(":443")) is not None


def may_be_billed(host: str, path: str) -> bool:
    """Whether a POST goes to a provider, on a route that is not known to be free."""
    if not is_providers(host) or re.search(_FREE, path):
        return False
    for hosts, free_paths in _FREE_AT.items():
        if re.search(hosts, host) and re.search(free_paths, path):
            return False
    return True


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
    return is_providers(host_of(url) or "") or re.search(_AT_ANY_HOST, url) is not None


@functools.lru_cache(maxsize=1024)
def is_billed_grpc(method: str) -> bool:
    """Whether a gRPC method is a provider's, and is not known to be free."""
    return bool(re.match(_GRPC_PROVIDERS, method)) and not re.search(_FREE_GRPC_METHODS, method)
