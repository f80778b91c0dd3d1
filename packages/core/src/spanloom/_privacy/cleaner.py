"""Apply a policy to a span's values. A failing anonymizer withholds the value."""

from collections.abc import Callable
from contextvars import ContextVar
from threading import current_thread, main_thread
from typing import Any

from msgspec import structs

from spanloom._privacy.masker import Masker, masker_for
from spanloom._privacy.policy import Policy
from spanloom._schema.events import Mark
from spanloom._schema.records import ScoreRecord
from spanloom._schema.span import Error
from spanloom._schema.values import REDACTED, Shared
from spanloom._values import environment, limits
from spanloom._values.snapshot import snapshot

SUB_AGENT = "Sub-agent"
is_anonymizing = ContextVar("spanloom_anonymizing", default=False)


def _withheld() -> dict[str, str]:
    return {"redacted": "anonymizer failed"}


class _AnonymizerError(Exception):
    pass


def _private_copy(value: Any) -> Any:
    """Copy a value for an anonymizer, which may change it while other spans share it."""
    if isinstance(value, dict):
        return {key: _private_copy(item) for key, item in value.items()}
    return [_private_copy(item) for item in value] if isinstance(value, list) else value


def _is_conversation(value: object) -> bool:
    return type(value) is list and bool(value) and all(type(item) is Shared for item in value)


class Cleaner:
    """Anonymizes and masks values under one policy.

    `on_failure` is told how an anonymizer failed, in words that hold no value.
    """

    __slots__ = ("_anonymizers", "_on_failure", "policy")

    def __init__(self, policy: Policy, on_failure: Callable[[str], None]) -> None:
        self.policy = policy
        self._anonymizers = policy.anonymizers
        self._on_failure = on_failure

    def masker(self) -> Masker:
        return masker_for(self.policy.mask_credentials)

    def mask(self, value: Any) -> Any:
        """Mask a value that no anonymizer is to see, such as a model's name."""
        return masker_for(self.policy.mask_credentials).value(value)

    def payload(self, value: Any) -> Any:
        """Anonymize and mask an input, an output or other content."""
        if value is None:
            return None
        if not self._anonymizers:
            return masker_for(self.policy.mask_credentials).value(value)
        try:
            if _is_conversation(value):
                return [self._message(message) for message in value]
            if type(value) is Shared:
                return self._message(value)
            if type(value) is dict:
                return self._state(value)
            return self.mask(self._anonymize(value))
        except _AnonymizerError:
            return _withheld()

    def label(self, text: str) -> str:
        """Anonymize and mask a text that must stay a text."""
        try:
            masked: str = self.mask(self._anonymize(text) if self._anonymizers else text)
        except _AnonymizerError:
            return REDACTED
        return masked

    def name(self, text: str) -> str:
        """Clean a name as a label, and then cut it."""
        return _shorten(self.label(text))

    def agent_name(self, text: str) -> str:
        """Clean a sub-agent's name. One that an anonymizer changes is replaced whole."""
        name = self.label(text)
        return _shorten(name) if name in (REDACTED, self.mask(text)) else SUB_AGENT

    def error(self, error: Error) -> Error:
        """Clean an error. Without content, only its type is kept."""
        if not self.policy.capture_content:
            return Error(self.mask(error.type))
        traceback = error.traceback and self.label(error.traceback)
        return Error(self.mask(error.type), self.label(error.message), traceback)

    def _state(self, state: dict[str, Any]) -> Any:
        # Messages go one by one, so that a growing conversation is not anonymized over and over.
        talks = {k: list(map(self._message, v)) for k, v in state.items() if _is_conversation(v)}
        cleaned = self.mask(self._anonymize(state | {key: state[key][-1:] for key in talks}))
        if all(cleaned.get(key) == messages[-1:] for key, messages in talks.items()):
            return cleaned | talks
        # This anonymizer goes by where a value stands, so it must see the whole.
        return self.mask(self._anonymize(state))

    def _message(self, message: Shared) -> Shared:
        cleaned_by = self.policy, masker_for(self.policy.mask_credentials)
        if message.cleaned is None or message.cleaned[0] != cleaned_by:
            message.cleaned = cleaned_by, Shared(self.mask(self._anonymize(message)))
        return message.cleaned[1]

    def _anonymize(self, value: Any) -> Any:
        for anonymizer in self._anonymizers:
            given = _private_copy(value)
            token = is_anonymizing.set(True)
            try:
                result = anonymizer(given)
            except BaseException as error:  # Even `sys.exit` ends here, but not the user's Ctrl-C.
                if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                    raise
                self._on_failure(f"raised {type(error).__name__}")
                raise _AnonymizerError from None
            finally:
                is_anonymizing.reset(token)
            # A number may become a label.
            allowed = (int, float, str) if isinstance(given, int | float) else type(given)
            if not isinstance(result, allowed):
                self._on_failure(f"returned {type(result).__name__} for {type(given).__name__}")
                raise _AnonymizerError
            value = snapshot(result)
        return value


def clean_score(mark: Mark, cleaner: Cleaner) -> Mark:
    """Clean a score. Its comment is content, while its name and a label are always kept."""
    environment.note()
    score = ScoreRecord.read(mark)
    if score is None:
        # Readers pass over a damaged score, so nothing of it needs to be kept.
        return structs.replace(mark, attrs={})
    name = cleaner.label(score.name)
    value = score.value
    if isinstance(value, str):
        value = cleaner.label(value)
    comment = None
    if score.comment is not None and cleaner.policy.capture_content:
        comment = cleaner.label(score.comment)
    return ScoreRecord(name, value, comment).put_in(mark)


def _shorten(name: str) -> str:
    if len(name) <= limits.MAX_NAME:
        return name
    return name[: limits.MAX_NAME - 1] + "…"
