"""Masking leaves code, logs, prose and data as they are."""

import base64
import random
import string
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.adapter import mask

WRITTEN = Path(__file__).with_name("ordinary.txt").read_text("utf-8")
HASH = "9fceb02d0ae598e95dc970b74767f193"


def test_written_logs_prose_and_code():
    assert mask(WRITTEN).splitlines() == WRITTEN.splitlines()
    assert mask(WRITTEN.splitlines()) == WRITTEN.splitlines()


def test_pythons_manual():
    assert mask(topics) == topics


def test_the_standard_library():
    """It has a few passwords in its examples. `netrc`, `ftplib` and `secrets` are among these."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = [file.read_text("utf-8") for file in files]
    lines = sum(text.count("\n") for text in code)
    masks = sum(mask(text).count("[masked]") for text in code)
    assert lines > 50_000
    assert masks < lines / 20_000


@pytest.mark.parametrize(
    "value",
    [
        dict.fromkeys(["sort_key", "cache_key", "primary_key", "next_page_token", "key"], HASH),
        dict.fromkeys(["first_pass", "bypass", "compass", "signature", "api_key_id"], HASH),
        {"max_tokens": 4096, "token": 5, "has_password": True, "pass": "yes", "api_key": ""},
        {"properties": {"password": {"type": "string"}}, "required": ["password", "user"]},
        {"name": "sort_key", "value": HASH},
        ["login", "--password", "--verbose", "--token-file", "a1.txt", "--sort-key", HASH],
        ["docker", "run", "-u", "root:root", "-p", "80:80"],
    ],
)
def test_data(value):
    assert mask(value) == value


def test_ids_and_encrypted_reasoning():
    """A replay gives them back to the app, which sends them on to the provider."""
    chance = random.Random(0)
    for _ in range(1000):
        body = "".join(chance.choices(string.ascii_letters + string.digits, k=29))
        values = [f"{prefix}{body}" for prefix in ("chatcmpl-", "call_", "toolu_", "acct_")]
        values += [f"{prefix}_{chance.randbytes(25).hex()}" for prefix in ("resp", "fc", "ws")]
        values += ["gAAAAAB" + base64.urlsafe_b64encode(chance.randbytes(900)).decode()]
        values += [base64.b64encode(chance.randbytes(900)).decode()]
        assert mask(values) == values


@pytest.mark.slow
@given(st.lists(st.text(string.ascii_lowercase, max_size=12) | st.sampled_from(["token", "key"])))
def test_words_are_never_masked(words):
    assert mask(text := " ".join(words)) == text
