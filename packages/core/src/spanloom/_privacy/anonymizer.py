"""A ready-made anonymizer, built from patterns."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from spanloom._schema.errors import SettingError


def _is_card(found: str) -> bool:
    """Whether the digits pass Luhn's check."""
    digits = [int(digit) for digit in reversed(found) if digit.isdigit()]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0


def _is_iban(found: str) -> bool:
    compact = found.replace(" ", "")
    return int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1


def _is_phone(found: str) -> bool:
    return 9 <= sum(map(str.isdigit, found)) <= 15


_ALONE = r"(?<![\w.+-])(?:{})(?!\w|[.-]\d)"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_BUILT_IN: dict[str, tuple[str, Callable[[str], bool]]] = {
    "email": (r"(?<![\w.%+-])[\w.%+-]{1,64}+@[\w-]{1,63}(?:\.[\w-]{1,63})*\.[^\W\d_]{2,}", bool),
    "iban": (r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", _is_iban),
    "card": (
        _ALONE.format(r"[2-6]\d{3}(?:(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5}|\d{10,15})"),
        _is_card,
    ),
    "ssn": (_ALONE.format(r"\d{3}-\d{2}-\d{4}"), bool),
    "ip": (_ALONE.format(rf"(?:{_OCTET}\.){{3}}{_OCTET}"), bool),
    "phone": (
        _ALONE.format(
            r"\+\d(?:[ .()-]{0,2}\d){7,14}"
            r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
            r"|0\d{1,4}(?: \d{2,8}){1,4}"
        ),
        _is_phone,
    ),
}


class PatternAnonymizer:
    """Replaces personal data in every string by a label such as `[email]`.

    `kinds` picks from email, iban, card, ssn, ip and phone; all by default.
    `extra` maps your own labels to regular expressions.
    """

    def __init__(
        self,
        kinds: Iterable[str] | None = None,
        *,
        extra: Mapping[str, str | re.Pattern[str]] | None = None,
    ) -> None:
        if isinstance(kinds, str):
            kinds = [kinds]
        chosen = set(_BUILT_IN if kinds is None else kinds)
        unknown = chosen - set(_BUILT_IN)
        if unknown:
            raise SettingError(f"unknown kind {min(unknown)!r}; choose from {', '.join(_BUILT_IN)}")
        self._rules: list[tuple[str, re.Pattern[str], Callable[[str], bool]]] = [
            (f"[{label}]", re.compile(pattern), bool) for label, pattern in (extra or {}).items()
        ]
        for label, (pattern, confirm) in _BUILT_IN.items():
            if label in chosen:
                self._rules.append((f"[{label}]", re.compile(pattern), confirm))

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            for rule in self._rules:
                value = _replace(value, *rule)
        elif isinstance(value, list):
            return [self(item) for item in value]
        elif isinstance(value, dict):
            renamed: dict[str, Any] = {}
            for key, item in value.items():
                name = self(key)
                if name in renamed:
                    name = f"{name} #{len(renamed)}"
                renamed[name] = self(item)
            return renamed
        return value


def _replace(
    text: str, label: str, pattern: re.Pattern[str], confirm: Callable[[str], bool]
) -> str:
    return pattern.sub(lambda found: label if confirm(found[0]) else found[0], text)
