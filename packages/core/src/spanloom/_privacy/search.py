"""Search a text for every kind of secret that shows by its looks or its surroundings."""

from spanloom._privacy import key_shapes, logins, named_values
from spanloom._privacy.scan import Place, long_words


def find_secrets(text: str) -> list[Place]:
    """The places are in no order, and may overlap.

    Each search is made only if the text has what it needs, which is far quicker to find out.
    """
    # One byte for each character, so that the offsets are those of the text.
    plain = text.encode("ascii", "replace")
    words = long_words(plain)
    places = key_shapes.find_keys(text, words) if words else []
    if "earer" in text:
        places += key_shapes.find_bearer_tokens(text)
    if "_" in text and "whsec_" in text:
        places += key_shapes.find_webhook_secrets(text)
    has_flag = "-" in text and (" -" in text or "'-" in text or '"-' in text or "--" in text)
    if has_flag:
        places += key_shapes.find_private_keys(text)
        places += logins.find_in_commands(text)
    if "/" in text:
        places += logins.find_in_urls(text)
    may_follow_a_name = bool(words) and words[-1][0] > 0
    if has_flag or may_follow_a_name or _has_punctuation_for_names(text):
        places += named_values.find_named_values(text, plain.lower().decode())
    return places


def _has_punctuation_for_names(text: str) -> bool:
    if ":" in text or "=" in text or ">" in text or "%" in text:
        return True
    return "," in text and ("'," in text or '",' in text)
