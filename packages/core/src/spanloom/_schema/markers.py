"""The stand-ins that recording leaves in a value."""

MASK = "[masked]"
REDACTED = "[redacted]"
SCRUBBED = "[scrubbed]"
DROPPED = "<dropped: the queue was full>"

PATTERNS = {
    "masked": r"\[(?:masked|redacted|scrubbed|email|iban|card|ssn|ip|phone)\]|^anonymizer failed$",
    "cut": (
        rf"{DROPPED}|<(?:unrepresentable|cycle|cut|cut: too deep)>"
        r"|<cut: \d+ more (?:items|characters)>|<[\w.+/-]{1,100}, \d+ bytes>"
    ),
}
"""JavaScript reads these too."""
