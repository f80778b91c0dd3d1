"""The session, user, release, tags and metadata that a span gives its run."""

from typing import Any

from spanloom_otel._receiving.model import Attributes, take, take_text, take_under
from spanloom_otel._receiving.values import fields, parsed

_SESSION = ("session.id", "langfuse.session.id", "gen_ai.conversation.id")
_USER = ("user.id", "enduser.id", "langfuse.user.id", "gen_ai.user", "llm.user")
_NAMES = frozenset({*_SESSION, *_USER, "tag.tags"})
# LangChain's own entries describe one step, and not the run.
_OF_A_STEP = ("langgraph_", "ls_", "lc_", "checkpoint_")


def take_metadata(attributes: Attributes) -> dict[str, Any]:
    metadata = take_under(attributes, "traceloop.association.properties.")
    if "metadata" in attributes and (given := fields(parsed(attributes["metadata"]))):
        del attributes["metadata"]
        return given | metadata
    return metadata


def take_labels(
    attributes: Attributes, metadata: dict[str, Any], resource: Attributes
) -> dict[str, Any]:
    version = _first(resource, ("service.version",))
    release = {"release": version} if version else {}
    if not metadata and _NAMES.isdisjoint(attributes) and _NAMES.isdisjoint(resource):
        return release
    tags = parsed(take(attributes, "tag.tags"))
    labels = {
        "session_id": take_text(attributes, *_SESSION) or _first(resource, _SESSION),
        "user_id": take_text(attributes, *_USER) or _first(resource, _USER),
        "tags": [tags] if isinstance(tags, str) else tags,
        "metadata": {k: v for k, v in metadata.items() if not k.startswith(_OF_A_STEP)},
    }
    # OpenLLMetry gives these as metadata, which is not kept when content is off.
    for name in "session_id", "user_id":
        labels[name] = labels[name] or _first(metadata, (name,))
    return {name: value for name, value in labels.items() if value} | release


def _first(shared: Attributes, names: tuple[str, ...]) -> str | None:
    return None if shared.keys().isdisjoint(names) else take_text(dict(shared), *names)
