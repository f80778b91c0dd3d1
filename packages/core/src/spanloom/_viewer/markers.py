"""The stand-ins that recording leaves in a value, as patterns that JavaScript reads too."""

import re

from spanloom._library.erasing import SCRUBBED
from spanloom._pipeline.pressure import DROPPED
from spanloom._privacy.cleaner import REDACTED
from spanloom._privacy.credentials import MASK
from spanloom._values import limits

_MASKS = (MASK, REDACTED, SCRUBBED)
_CUTS = (DROPPED, limits.UNREPRESENTABLE, limits.CYCLE, limits.TOO_DEEP, limits.CUT_KEY)

MARKERS = {
    "masked": "|".join(
        [*map(re.escape, _MASKS), r"\[(?:email|iban|card|ssn|ip|phone)\]", "^anonymizer failed$"]
    ),
    "cut": "|".join(
        [
            *map(re.escape, _CUTS),
            r"<cut: \d+ more (?:items|characters)>",
            r"<[\w.+/-]{1,100}, \d+ bytes>",
        ]
    ),
}
