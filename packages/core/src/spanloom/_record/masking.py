"""`mask`, for a value that an adapter stores by itself and not through a span."""

from typing import Any, Literal

from spanloom._privacy.cleaner import Cleaner, is_anonymizing
from spanloom._privacy.masker import masker_for
from spanloom._record.context import current_span
from spanloom._record.open_span import OpenSpan
from spanloom._record.scope import policy_outside_runs
from spanloom._safety.guard import counts, muted, warn_once
from spanloom._values import environment


def mask(value: Any, *, anonymize: bool = True) -> Any:
    """Give JSON-safe data as it would be stored: anonymized, credentials masked, long text cut.

    The anonymizers are those of the current span, or outside any span, the process's.
    """
    environment.note()
    span = current_span()
    policy = span._scope.policy if span else policy_outside_runs()
    # An anonymizer may itself call `mask`, for the credentials.
    if not (anonymize and policy.anonymizers) or is_anonymizing.get():
        return masker_for(credentials=True).value(value)
    cleaner = Cleaner(policy._replace(mask_credentials=True), _anonymizer_failed)
    was_muted = muted.set(True)
    try:
        return cleaner.payload(value)
    finally:
        muted.reset(was_muted)


def withheld_by(span: OpenSpan) -> Literal["switch", "anonymizer"] | None:
    """Say what keeps a span's content from being stored as it is, if anything but masking does."""
    if not span._scope.keeps_content:
        return "switch"
    return "anonymizer" if span._scope.policy.anonymizers else None


def _anonymizer_failed(how: str) -> None:
    counts["anonymizer_failures"] += 1
    warn_once(f"the anonymizer {how}; the values that it failed on are withheld")
