"""What a score may hold. It is stored as a `ScoreRecord`, and may arrive before its run."""

import os
import re
from datetime import UTC, datetime
from typing import Any

from spanloom._schema.errors import SettingError
from spanloom._schema.events import Mark
from spanloom._schema.records import LARGEST_SCORE, ScoreRecord, ScoreValue, is_score_number

AWAITED = "awaited"
"""The status of a run of which only scores have arrived. Only a query for this status finds it."""
ANY_PROJECT = ""
"""The project of a score whose sender has chosen none. It takes that of its run."""

LONGEST_LABEL = 100


def score_mark(
    project: str, run_id: object, name: object, value: object, comment: object, span_id: object
) -> Mark:
    """Check what someone gave for a score, and return its event, which is not yet masked.

    Raises SettingError, whose message holds none of the values.
    """
    record = ScoreRecord(_name(name), _value(value), _comment(comment))
    return record.to_mark(
        run_id=_id(run_id, "run", 32),
        project=project,
        id=os.urandom(8).hex(),
        span_id=None if span_id is None else _id(span_id, "span", 16),
        at=datetime.now(UTC),
    )


def _name(name: object) -> str:
    if not isinstance(name, str) or not _is_label(name) or re.search("[<=>]", name):
        raise SettingError(
            f"a score's name must be one line of 1 to {LONGEST_LABEL} characters, without <, = or >"
        )
    return name.strip()


def _comment(comment: object) -> str | None:
    if comment is None:
        return None
    if not isinstance(comment, str):
        raise SettingError(f"a score's comment must be text, not {type(comment).__name__}")
    return comment.encode(errors="replace").decode() or None


def _value(value: Any) -> ScoreValue:
    """Return a score's value as a plain bool, number or label."""
    if getattr(value, "shape", None) == ():
        # A scalar of NumPy or PyTorch.
        value = value.item()
    if isinstance(value, str):
        if not _is_label(value):
            raise SettingError(
                f"a score's label must be one line of 1 to {LONGEST_LABEL} characters;"
                " put more in its comment"
            )
        return value.strip()
    if isinstance(value, bool):
        return value
    if not hasattr(type(value), "__float__"):
        raise SettingError(
            f"a score's value must be a bool, a number or a label, not {type(value).__name__}"
        )
    number = int(value) if isinstance(value, int) else float(value)
    if not is_score_number(number):
        raise SettingError(f"a score's number must be finite, and within ±{LARGEST_SCORE:.0e}")
    return number


def _is_label(text: str) -> bool:
    """Whether a text is one short line."""
    text = text.strip()
    return 0 < len(text) <= LONGEST_LABEL and not re.search("[\0-\x1f\ud800-\udfff]", text)


def _id(given: object, of: str, digits: int) -> str:
    """Return an id in our form. An app may have kept a run's id as a UUID."""
    found = str(given).strip().lower().replace("-", "")
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", found):
        raise SettingError(f"a score's {of}_id must be the whole id, {digits} hexadecimal digits")
    return found
