"""Mask the credentials in a text: the process's own secrets, and whatever looks like one."""

import logging
from collections.abc import Iterable

from spanloom._privacy.own_secrets import Spellings, own_spellings
from spanloom._privacy.scan import Place, offsets_of
from spanloom._privacy.search import find_secrets
from spanloom._safety.guard import logger
from spanloom._schema.markers import MASK
from spanloom._values import environment

_MOST_PASSES = 4


def mask_credentials(text: str) -> str:
    environment.note()
    return mask_text(text, own_spellings())


def mask_text(text: str, secrets: Spellings) -> str:
    # A mask changes the neighbours of what is left, and masking again must find nothing new.
    for _ in range(_MOST_PASSES):
        places = find_secrets(text)
        for secret in secrets:
            if secret in text:
                places += [(at, at + len(secret)) for at in offsets_of(secret, text)]
        if not places or (masked := masked_at(text, places)) == text:
            break
        text = masked
    return text


def masked_at(text: str, places: Iterable[Place]) -> str:
    """The text with one mask for each place, or for each group of places that overlap."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(places):
        if start >= done:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _mask_log_record(record: logging.LogRecord) -> bool:
    """Our warnings quote names and errors, which may hold a credential."""
    record.msg, record.args = mask_credentials(record.getMessage()), ()
    if record.exc_info:
        record.exc_text = mask_credentials(logging.Formatter().formatException(record.exc_info))
    return True


logger.addFilter(_mask_log_record)
