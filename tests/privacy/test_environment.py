"""The values of the process's own secret variables are masked wherever they appear."""

import json
import logging
import os
import uuid
from urllib.parse import quote, quote_plus

import pytest

import spanloom
from spanloom.adapter import MessageFormat, guarded, mask, open_span, warn_once
from support.processes import run_program
from support.provider import Reply, clients
from support.runs import only_run, stored_bytes


@pytest.fixture
def secret():
    """It has no shape of a key."""
    return uuid.uuid4().hex


def test_it_is_in_no_part_of_the_store(secret, monkeypatch, provider, autolog):
    monkeypatch.setenv("MISTRAL_KEY", secret)
    provider.replies(Reply(f"You said {secret}"))

    def job():
        with spanloom.start_run(secret, secret, [secret], user_id=secret, metadata={secret: 1}):
            spanloom.log_event(secret, url=f"https://a.test/{secret}/b")
            spanloom.score(spanloom.current_run_id(), "note", 1, comment=secret)
            asked = [{"role": "user", "content": f"Use {secret}"}]
            create = clients.plain_openai(provider).chat.completions.create
            list(create(model="gpt-5", messages=asked, stream=True))
            with spanloom.span(secret, kind="tool", input={secret: [f"x{secret}x"]}):
                raise KeyError(secret)

    with pytest.raises(KeyError):
        job()
    assert only_run().spans[1].output[0]["parts"][0]["content"] == "You said [masked]"
    events = spanloom.SqliteSink("spanloom.db").events(only_run().id)
    assert "spanloom.exchange" in repr(events)
    assert secret[:12] not in repr(events)
    assert secret[:12].encode() not in stored_bytes()


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
        lambda text: repr(text)[1:-1],
        lambda text: repr(text.encode())[2:-1],
        quote,
        quote_plus,
    ],
)
def test_escaped_and_encoded(secret, monkeypatch, spell):
    password = f'{secret[:6]} "ü"/\\&+{secret[6:10]}'
    monkeypatch.setenv("DB_PASSWORD", password)
    assert mask(f"<{spell(password)}>") == "<[masked]>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgresql://ada:{}@db/shop"),
        ("SQL_CONNECTION", "Server=db;Password={};User ID=ada"),
        ("SERVICE_ACCOUNT", '{{"client_secret": "{}"}}'),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20{},team=shop"),
        ("ALERTS", "https://hooks.slack.com/services/T0123ABCD/B0123ABCD/{}"),
        ("SEARCH_API_KEYS", "0a1b2c3d4e5f6a7b8c9d0e1f,{}"),
        ("SHOP_TOKEN", '"{}"\n'),
    ],
)
def test_a_secret_within_a_variable(secret, monkeypatch, name, value):
    assert mask(f"got {secret}") == f"got {secret}"
    monkeypatch.setenv(name, value.format(secret))
    assert mask(f"got {secret} from shop") == "got [masked] from shop"


@pytest.mark.slow
def test_the_password_of_a_url_is_also_known_decoded(secret, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", f"postgresql://ada:p%40{secret[:8]}@db/shop")
    assert mask(f"got p@{secret[:8]}") == "got [masked]"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_API_KEY", "mock"),
        ("OPENAI_API_KEY", "not-needed"),
        ("DB_PASS", "postgres"),
        ("DB_PASSWORD", "12345678"),
        ("DATABASE_URL", "postgresql://postgres:postgres@db/shop"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "4096"),
        ("SSH_KEY", "/home/ada/.ssh/id_ed25519"),
        ("PRIVATE_KEY", "certs/server-2026.pem"),
        ("PWD", "/tmp/build-4f9a1c2e7b3d5a6f8e0c"),
        ("PARTITION_KEY", "customer_id_and_region"),
        ("GIT_COMMIT", "9fceb02d0ae598e95dc970b74767f19372d61af8"),
    ],
)
def test_an_ordinary_value_stays(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    text = "It is postgres" if "://" in value else f"It is {value}"
    assert mask(text) == text


@pytest.mark.parametrize("anonymizer", [None, lambda value: value])
def test_what_was_masked_before_the_variable_was_set_is_masked_anew(
    secret, monkeypatch, anonymizer
):
    spanloom.configure(anonymizer=anonymizer)
    said = MessageFormat(dict).wrap([{"role": "user", "text": secret, secret: 1}])
    with spanloom.start_run("job"):
        open_span("tool", "before", input=said).end(output={secret: secret})
        spanloom.flush()
        monkeypatch.setenv("SHOP_TOKEN", secret)
        open_span("tool", "after", input=said).end(output={secret: secret})
    _, before, after = only_run().spans
    assert secret in repr(before)
    assert secret not in repr(after)


def test_a_variable_that_changes_or_goes_before_the_masking(monkeypatch):
    tokens = [uuid.uuid4().hex for _ in range(20)]
    with spanloom.start_run("job"):
        for token in tokens:
            monkeypatch.setenv("TENANT_TOKEN", token)
            spanloom.log_event("used", text=token)
        monkeypatch.delenv("TENANT_TOKEN")
    assert [mark.attrs for mark in only_run().marks] == [{"text": "[masked]"}] * 20


@pytest.mark.slow
def test_a_variable_that_the_app_removes_at_its_start(secret):
    program = """
        import os, spanloom
        key = os.environ.pop("SHOP_KEY")
        spanloom.log_event("used", text=key)
    """
    run_program(program, SHOP_KEY=secret)
    assert only_run().marks[0].attrs == {"text": "[masked]"}


def test_an_environment_that_a_test_has_replaced(secret, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ, SHOP_KEY=secret))
    assert mask(secret) == "[masked]"


def test_our_warnings_and_debug_logs(secret, monkeypatch, caplog, swallowed):
    monkeypatch.setenv("SHOP_KEY", secret)
    caplog.set_level(logging.DEBUG, "spanloom")
    warn_once(f"there is no price for {secret}")
    guarded(int)(secret)
    swallowed.clear()
    assert "no price for [masked]" in caplog.text
    assert "base 10: '[masked]'" in caplog.text
    assert secret not in caplog.text


def test_it_can_be_switched_off(secret, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", secret)
    spanloom.configure(mask_credentials=False)
    spanloom.log_event("used", text=secret)
    assert only_run().marks[0].attrs == {"text": secret}
