"""Which API a request belongs to. Every request of the process passes here, so it is quick."""

import functools
import re
from urllib.parse import unquote, urlsplit

from spanloom._calls.providers.free_routes import is_providers, may_be_billed

# By the last word of the path, or by the one before an id: the pattern of the whole ending, and
# the API. The first match wins.
_ROUTES: dict[str, tuple[tuple[str, str], ...]] = {
    "completions": (("/chat/completions", "chat"), ("/completions", "completions")),
    "responses": (("/responses", "responses"),),
    "compact": (("/responses/compact", "compaction"),),
    "embeddings": (("/api/embeddings", "ollama-embeddings"), ("/embeddings", "embeddings")),
    "generations": (("/images/generations", "images"),),
    "edits": (("/images/edits", "images"), ("/videos/edits", "job")),
    "variations": (("/images/variations", "images"),),
    "speech": (("/audio/speech", "speech"),),
    "transcriptions": (("/audio/transcriptions", "transcription"),),
    "translations": (("/audio/translations", "transcription"),),
    "decisions": (("/decisions", "other"),),
    "rerank": (("/rerank", "other"),),
    "ocr": (("/(?:v1|azure)/ocr", "other"),),
    "embed": ((r"/v[12]/embed", "other"), ("/api/embed", "ollama-embeddings")),
    "chat": ((r"/v[12]/chat", "other"), ("/api/chat", "ollama")),
    "generate": (("/api/generate", "ollama"),),
    # A message in a thread of the Assistants API is only stored.
    "messages": ((r"^(?!.*/threads/).*/messages", "anthropic"),),
    **dict.fromkeys(
        ("rawPredict", "streamRawPredict"),
        (
            (r"/anthropic/models/(?!count-tokens)[^/]+", "anthropic"),
            (r"/publishers/mistralai/models/mistral-ocr[^/]*", "other"),
            (r"/publishers/mistralai/models/[^/]+", "chat"),
        ),
    ),
    "generateContent": ((":generateContent", "gemini"),),
    "streamGenerateContent": ((":streamGenerateContent", "gemini"),),
    "embedContent": ((":embedContent", "gemini-embeddings"),),
    "batchEmbedContents": ((":batchEmbedContents", "gemini-embeddings"),),
    "predict": (
        (r"/models/[^/]*embedding[^/]*:predict", "gemini-embeddings"),
        (r"/(?:publishers/[^/]+/models/|models/imagen)[^/]+:predict", "job"),
    ),
    "interactions": ((r"/v1\w*(?:/projects/.+)?/interactions", "gemini-interactions"),),
    "converse": (("/model/.+/converse", "bedrock"),),
    "converse-stream": (("/model/.+/converse-stream", "bedrock"),),
    "invoke": (
        (r"/model/.*anthropic\..+/invoke", "anthropic"),
        ("/model/.+/invoke", "bedrock-invoke"),
    ),
    "invoke-with-response-stream": (
        (r"/model/.*anthropic\..+/[\w-]+", "anthropic"),
        (r"/model/.+/[\w-]+", "bedrock-invoke"),
    ),
}
# Billed work whose reply does not say what it costs. Other servers have these paths too, so the
# body decides, except for a service.
_UNSTATED = {
    "job": (
        *("/videos", "/videos/extensions", "/videos/[^/]+/remix", "/batches"),
        *(":predictLongRunning", ":batchGenerateContent", ":asyncBatchEmbedContent"),
    ),
    "hosted-run": ("/sessions/[^/]+/events", "/evals/[^/]+/runs", "/agents/[^/]+"),
    "service": (
        "/v1/agents/sessions",
        *("/fine_tuning/jobs", "/fine_tuning/alpha/graders/run", "/v1/threads/runs"),
        *("/threads/thread_[^/]+/runs", "/runs/run_[^/]+/submit_tool_outputs"),
        *("/cachedContents", "/tunedModels", "/tuningJobs", "/batchPredictionJobs"),
        *("/retrieveAndGenerate", "/retrieveAndGenerateStream", "/agenticRetrieveStream"),
        *("/agentAliases/[^/]+/sessions/[^/]+/text", "/flows/[^/]+/aliases/[^/]+"),
        *("/flows/[^/]+/aliases/[^/]+/executions", "/guardrail/.+/version/[^/]+/apply"),
        *("/async-invoke", "/model-invocation-job", "/model-customization-jobs"),
    ),
    "remote-graph": ("/runs", "/runs/stream", "/runs/wait", "/threads/[^/]+/commands"),
}
for _api, _endings in _UNSTATED.items():
    for _ending in _endings:
        _word = re.split("[/:]", _ending.removesuffix("/[^/]+"))[-1]
        _ROUTES[_word] = (*_ROUTES.get(_word, ()), (_ending, _api))
_WORDS = frozenset(_ROUTES)
_MODEL_IN_PATH = r"/deployments/([^/]+)/|/model/(.+)/[\w-]+$|/(?:models|tunedModels)/([^/]+):\w+$"


def find_api(method: str, path: str, host: str = "") -> str | None:
    """Find the API that a request with this method and path would be a call to, for `ModelCall`.

    At a provider's `host`, a route that is neither known nor free gives `unknown`.
    """
    return _api_of_post(path, host) if method == "POST" else None


@functools.lru_cache(maxsize=256)
def _api_of_post(path: str, host: str) -> str | None:
    words = path.replace(":", "/").rsplit("/", 2)
    if not _WORDS.isdisjoint(words):
        for word in reversed(words):
            for ending, api in _ROUTES.get(word, ()):
                if re.search(f"{ending}$", path):
                    return api
    if is_providers(host) and may_be_billed(host, urlsplit(path).path):
        return "unknown"
    return None


def model_in(path: str) -> str | None:
    """Azure, Bedrock and Gemini name the model in the path."""
    found = re.search(_MODEL_IN_PATH, path)
    return found and unquote(found[1] or found[2] or found[3])
