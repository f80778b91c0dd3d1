"""The last pass over a value: mask credentials, repair broken text, then cut."""

import itertools
import json
import operator
import re
from typing import Any

from spanloom._privacy import secret_names
from spanloom._privacy.credentials import NO_SECRETS, Spellings, mask_text, masked_at, own_spellings
from spanloom._privacy.logins import PASSWORD_FLAGS, find_in_arguments
from spanloom._privacy.secret_values import ValueTest, is_filled, is_random
from spanloom._schema.values import MASK, Shared
from spanloom._values import limits

_MEMO_LONGEST = 20_000
_MEMO_BYTES = 2_000_000
_MOST_PLAIN_NAMES = 10_000
_LONG_LIST = 8
# An entry such as `{"name": "x-api-key", "value": ...}` has these fields.
_VALUE_FIELDS = ("value", "Value")
_NAME_FIELDS = ("name", "Name", "key", "Key", "header")
_FIELD_WITHOUT_TEXT = re.compile(r'"([\w.-]{3,60})": ?(?:([\[{])|\d)')
# The id of a session is its secret.
_PUBLIC_ID = re.compile(r"(?<!s)(?<!session)(?<!session_)id$", re.IGNORECASE)
_result_of = operator.attrgetter("cleaned")


class Masker:
    """Makes masked copies of values. It remembers its results, since traces repeat their text."""

    def __init__(self, credentials: bool, secrets: Spellings = NO_SECRETS) -> None:
        self._credentials = credentials
        self.secrets = secrets
        self._memo: dict[str, str] = {}
        self._memo_bytes = 0
        self._plain_names: set[str] = set()

    def value(self, value: Any) -> Any:
        """Return a JSON-safe value with each text in it masked."""
        cls = type(value)
        if cls is Shared:
            cleaned = value.cleaned
            if cleaned is None or cleaned[0] is not self:
                cleaned = value.cleaned = self, Shared(self._fields(value))
            return cleaned[1]
        if cls is dict:
            return self._fields(value)
        if cls is str:
            return self._memo.get(value) or self.text(value)
        return self._items(value) if cls is list else value

    def _items(self, items: list[Any]) -> list[Any]:
        if not items:
            return []
        first = type(items[0])
        masked = self._done_before(items) if first is Shared and len(items) > _LONG_LIST else []
        masked += map(self.value, items[len(masked) :])
        if first is list and self._credentials:
            self._mask_pairs(items, masked)
        elif first is str and self._credentials:
            self._mask_words(items, masked)
        return masked

    def _mask_words(self, items: list[Any], masked: list[Any]) -> None:
        """Mask what the text before it gives away: in a name and its value, or in a command."""
        if len(items) == 2 and items[0] not in self._plain_names:
            self._mask_second(items, masked)
        flags = [place for place, item in enumerate(items) if type(item) is str and item[:1] == "-"]
        if flags:
            _mask_arguments(items, masked, flags)

    def _mask_second(self, items: list[Any], masked: list[Any]) -> None:
        """Mask the second of two items, if they are a secret's name and its value."""
        name, value = items
        test = secret_names.test_for_pair(name)
        if test is None:
            self._note_plain(name)
        elif type(value) is str and not value.startswith("-") and test(value):
            masked[1] = MASK

    def _note_plain(self, name: str) -> None:
        """Remember a name that says nothing of its value, unless it needs masking itself."""
        if len(name) >= secret_names.LONGEST_NAME or name in _VALUE_FIELDS:
            return
        if len(self._plain_names) > _MOST_PLAIN_NAMES:
            self._plain_names = set()
        if self.value(name) == name:
            self._plain_names.add(name)

    def _mask_pairs(self, items: list[Any], masked: list[Any]) -> None:
        """Mask a list of nothing but pairs, such as headers, as the mapping that it stands for."""
        if all(type(item) is list and len(item) == 2 and type(item[0]) is str for item in items):
            for (name, value), pair in zip(items, masked, strict=True):
                test = secret_names.test_for(name)
                if test:
                    pair[1] = self._named(value, test)

    def _done_before(self, items: list[Any]) -> list[Any]:
        """Return the results for a conversation's history, without a step for each message."""
        if set(map(type, items)) != {Shared}:
            return []
        done = list(itertools.takewhile(bool, map(_result_of, items)))
        maskers, results = zip(*done, strict=True) if done else ((), ())
        return list(results) if maskers.count(self) == len(done) else []

    def text(self, text: str) -> str:
        """Return a text repaired, masked and cut."""
        is_long = len(text) >= _MEMO_LONGEST
        result = limits.cut(text, limits.MAX_TEXT + limits.MASKING_MARGIN) if is_long else text
        if not result.isascii():
            # A lone surrogate is legal in Python, but not in UTF-8.
            result = result.encode(errors="replace").decode()
        if self._credentials and len(result) > 6:
            if result[0] in "{[":
                result = self._with_fields_masked(result)
            result = mask_text(result, self.secrets)
        if is_long:
            return limits.cut(result, limits.MAX_TEXT)
        if self._memo_bytes > _MEMO_BYTES:
            self._memo = {}
            self._memo_bytes = 0
        self._memo[text] = result
        self._memo_bytes += len(text) + 100
        return result

    def _with_fields_masked(self, text: str) -> str:
        """Mask the secret lists, objects and numbers in JSON text, as they would be once parsed.

        A tool's arguments are stored in both forms.
        """
        fields = set(_FIELD_WITHOUT_TEXT.findall(text))
        if not any(itertools.starmap(_may_be_secret, fields)):
            return text
        try:
            parsed = json.loads(text)
            masked = self.value(parsed)
        except (ValueError, RecursionError):
            return text
        return text if masked == parsed else json.dumps(masked, ensure_ascii=False)

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        masked = dict(fields)
        must_rename = False
        for key, item in fields.items():
            cls = type(item)
            if key not in self._plain_names:
                test = self._test_for_field(key, fields)
                masked[key] = self._named(item, test) if test else self.value(item)
                must_rename |= (self._memo.get(key) or self.text(key)) != key
            elif cls is str:
                masked[key] = self._memo.get(item) or self.text(item)
            elif cls is list:
                masked[key] = self._items(item) if item else item
            elif cls is dict:
                masked[key] = self._fields(item)
            elif cls is Shared:
                masked[key] = self.value(item)
        return self._renamed(masked) if must_rename else masked

    def _test_for_field(self, key: str, fields: dict[str, Any]) -> ValueTest | None:
        if self._credentials and key in _VALUE_FIELDS:
            return _test_for_entry(fields)
        test = secret_names.test_for(key) if self._credentials else None
        if test is None:
            self._note_plain(key)
        return test

    def _renamed(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Mask the names of the fields. Those that become equal get a number."""
        renamed: dict[str, Any] = {}
        for key, item in fields.items():
            name = self.value(key)
            if name in renamed:
                name = f"{name} #{len(renamed)}"
            renamed[name] = item
        return renamed

    def _named(self, value: Any, test: ValueTest) -> Any:
        """Mask a value whose name says that it is a secret if it passes `test`."""
        cls = type(value)
        if cls is int:
            return MASK if test is is_filled else value
        if cls is str and test(value):
            return MASK
        if cls is list:
            return [item if type(item) is int else self._named(item, test) for item in value]
        masked = self.value(value)
        if cls is dict:
            # It may hold secrets under any names, as `cookies` does, or be a field's schema.
            for key, item in masked.items():
                if type(item) is not str or _PUBLIC_ID.search(key):
                    continue
                if test(item) if key in _VALUE_FIELDS else is_random(item):
                    masked[key] = MASK
        return masked


def _may_be_secret(name: str, bracket: str) -> bool:
    """Whether a field that opens with this bracket, or else is a number, could be masked."""
    test = secret_names.test_for(name)
    return test is not None if bracket else test is is_filled


def _test_for_entry(fields: dict[str, Any]) -> ValueTest | None:
    for field in _NAME_FIELDS:
        name = fields.get(field)
        if type(name) is str:
            return secret_names.test_for(name)
    return None


def _mask_arguments(items: list[Any], masked: list[Any], flags: list[int]) -> None:
    """Mask the secrets among a command's arguments. `flags` has the places of its flags."""
    for place in flags:
        flag, sign, value = items[place].partition("=")
        test = secret_names.test_for_flag(flag)
        if test is None:
            continue
        if sign and test(value):
            masked[place] = masked[place].partition("=")[0] + sign + MASK
        elif not sign and _is_flags_value(items[place + 1 : place + 2], test):
            masked[place + 1] = MASK
    if not any(items[place].startswith(PASSWORD_FLAGS) for place in flags):
        return
    words = [item if type(item) is str else "" for item in masked]
    # From the end, so that a mask does not move the places that are still to come.
    for number, place_in_word in reversed(list(find_in_arguments(words))):
        masked[number] = masked_at(masked[number], [place_in_word])


def _is_flags_value(following: list[Any], test: ValueTest) -> bool:
    return any(type(item) is str and item[:1] != "-" and test(item) for item in following)


_maskers = {True: Masker(credentials=True), False: Masker(credentials=False)}


def masker_for(credentials: bool) -> Masker:
    """Return the current masker. A new secret takes a new one, which remembers no old result."""
    masker = _maskers[credentials]
    if credentials:
        secrets = own_spellings()
        if masker.secrets is not secrets:
            masker = _maskers[True] = Masker(credentials, secrets)
    return masker
