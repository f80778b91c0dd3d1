"""Credentials are masked by default, by their shape, their name or their place."""

import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spanloom
from spanloom._values import limits
from spanloom.adapter import mask, snapshot
from support.provider.clients import chat_openai
from support.runs import only_run, stored_bytes

# Keys are put together here, so that no scanner takes this file for a leak.
BODY = "Zq7Xw2Lm9Rt4Kp8Vn3Hs6Bd1Fg5Jc0Ya2Ue4Io6Wx"
HEX = "9fceb02d0ae598e95dc970b74767f193"
UUID = "123e4567-e89b-12d3-a456-426614174000"

BASE62 = string.ascii_letters + string.digits
URL_SAFE, BASE36, BASE16 = BASE62 + "-_", string.ascii_lowercase + string.digits, "0123456789abcdef"
SHAPES = [
    ("sk-", BASE62, 48),
    ("sk-", BASE16, 32),
    ("sk-proj-", URL_SAFE, 156),
    ("sk-ant-api03-", URL_SAFE, 95),
    ("sk-or-v1-", BASE16, 64),
    ("sk_", BASE16, 48),
    ("sk_live_", BASE62, 24),
    ("csk-", BASE36, 48),
    ("gsk_", BASE62, 52),
    ("pcsk_7Ab3x_", BASE62, 63),
    ("xai-", BASE62, 80),
    ("pplx-", BASE62, 48),
    ("nvapi-", URL_SAFE, 64),
    ("tgp_v1_", URL_SAFE, 43),
    ("fw_", BASE62, 24),
    ("r8_", BASE62, 37),
    ("hf_", string.ascii_letters, 34),
    ("tvly-dev-", BASE62, 32),
    ("lsv2_pt_", BASE16, 32),
    ("AIza", URL_SAFE, 35),
    ("AQ.Ab8", URL_SAFE, 47),
    ("ya29.a0", URL_SAFE, 120),
    ("GOCSPX-", URL_SAFE, 28),
    ("AKIA", string.ascii_uppercase + "234567", 16),
    ("ABSKQmVkcm9ja0FQSUtleS", BASE62 + "+/", 110),
    ("whsec_", BASE62 + "+/", 32),
    ("bedrock-api-key-YmVkcm9j", BASE62 + "+/", 300),
    (f"{BODY}{BODY[:11]}JQQJ99", BASE62, 26),
    ("abc8Q~", URL_SAFE, 34),
    ("dapi", BASE16, 32),
    ("ghp_", BASE62, 36),
    ("github_pat_", BASE62 + "_", 82),
    ("glpat-", URL_SAFE, 20),
    ("xoxb-1234567890-1234567890-", BASE62, 24),
    (f"SG.{BODY[:22]}.", URL_SAFE, 43),
    (f"eyJ{BODY}.eyJ{BODY}.", URL_SAFE, 43),
    # No rule names these three.
    ("ntn_", BASE62, 46),
    ("lin_api_", BASE62, 40),
    ("newco_prod_", BASE62, 48),
]


def made_up(prefix, alphabet, length, seed=0):
    return prefix + "".join(random.Random(seed).choices(alphabet, k=length))


KEYS = [made_up(*shape) for shape in SHAPES]

# What is between « and » must be masked, and nothing else.
SETTINGS = [
    f"HOME=/home/app\nAZURE_OPENAI_KEY=«{HEX}»\nDB_PASS=«swordfish»\nLANG=C",
    "export DB_PASSWORD=«a&b;c,d!» MQTT_PASS=«Tr0ub4dor» PWD=/srv/app2",
    f"CREDENTIALS=«ada:hunter2»\nEXA_KEY=«{UUID}»\nOPENAI_API_KEY_2=«{BODY}»\nAZDO_PAT=«{BODY}»",
    f"SECRET_KEY_BASE=«{HEX}»\nPGPASSWORD=«$2b$12$abc»\nVERCEL_TOKEN=«{BODY[:24]}»",
    "db:\n  user: ada\n  password: «swordfish»\n  port: 5432",
    "environment:\n  POSTGRES_PASSWORD: «mysecretpassword» # local\n  - REDIS_PASS=«x1»",
    "env:\n  - name: DB_PASSWORD\n    value: «swordfish»\n  - name: MODE\n    value: fast",
    "private_key: |\n  «first line\n  second line»\nport: 1",
    '[db]\npassword = "«correct horse»"\napi_key = """«abc»"""',
    "[default]\naws_secret_access_key     = «wJalr/K7MDENG/bPxRfi+YEXAMPLE»\nregion = eu",
    "[mail]\npassword = «swordfish»\nspring.datasource.password=«swordfish»",
    '{"clientSecret": "«a \\" b»", "n": 1, "pass": "«hunter2»"}',
    r'"{\"password\": \"«hunter2»\"}"',
    r'"HOME=/root\nDB_PASS=«hunter2»\nLANG=C"',
    '<db><password>«swordfish»</password><w:Password Type="text">«x y»</w:Password></db>',
    '<add key="ApiKey" value="«abc»"/><server password="«abc»" port="1"/>',
    "Client(api_key='«abc»', retries=2, secret=b'«abc»')",
    f'api_key: str = "«abc»"; env["GROQ_KEY"] = "«{BODY}»"; [\'password\' => \'«abc»\']',
    f"OPENAI_KEY_PROD=«{BODY}»\nDB_PASSWORD=«ab(cd[ef»\nUSE_PASSWORD=true",
    f"ENV API_KEY «{HEX}»\nCREATE USER a PASSWORD '«{BODY}»'; My API key is: «{HEX}»",
    f'"api_keys": ["«{BODY}»", "«{BODY}»"], api_key=SecretStr("«{HEX}»"), "secret": "«{BODY}»',
    f"password:\n  «{BODY}»\ntokens:\n  - «{BODY}»\n  - «{BODY}»",
    f"machine a login b password «{BODY}»",
    "**Password:** `«hunter2»`",
    "Server=db;Pwd=«hunter2»;User ID=ada;Password=«p;ss1»;",
    f"AccountName=shop;AccountKey=«/{BODY}+{BODY}==»;EndpointSuffix=core.windows.net",
    "host=db user=ada password=«swordfish» dbname=shop",
    '[{"value": "«abc»", "name": "x-api-key"}, {"value": "fast", "name": "mode"}]',
    r'"{\"Value\": \"«a b»\", \"Key\": \"DB_PASSWORD\"}"',
    "- value: «swordfish»\n  name: DB_PASSWORD\n- value: fast\n  name: MODE",
    "- name: MODE\n  value: fast\n- name: DB_PASSWORD\n  value: «swordfish»",
    "name='mode', value='fast', name='password', value='«abc»'",
    '<add value="«abc»" key="ApiKey"/>',
    "\x1b[36mpassword=«hunter2» \x1b[1mapi_key: «abc123»",
]
HEADERS = [
    f"Authorization: Bearer «{BODY}»",
    "authorization: Basic «YWRhOmh1bnRlcjI=»",
    f"Authorization: Bot «{BODY}»\nAuthorization: Zoho-oauthtoken «{HEX}»",
    f"x-goog-api-key: «{BODY}»\r\nX-Shop-Token: «{HEX}»\r\nX-Auth: «hunter2»\r\n",
    "Cookie: «session=abc; theme=dark»\nHost: a",
    "[('host', 'a'), ('x-api-key', '«opensesame»')]",
    "{'headers': [(b'authorization', b'«Bearer abc»'), (b'cookie', b'«a=b»')]}",
    '[["x-api-key", "«opensesame»"], ["accept", "*/*"]]',
    '[{"name": "Authorization", "value": "«abc»"}, {"name": "Host", "value": "a"}]',
    "Header(name='x-api-key', value='«abc»')",
    f"a «-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----» b",
]
URLS = [
    "postgresql://ada:«p@ss!»@db:5432/shop redis://:«hunter2»@cache",
    "amqp://ada:«pa#s/s?1»@queue/shop",
    f"https://«{BODY}»@git.example/o/r.git https://«{HEX}»:«x-oauth-basic»@git.example",
    r'"https:\/\/ada:«hunter2»@shop.example\/"',
    f"https://a.test/v1?key=«{HEX}»&page=2&code=«{BODY}»#access_token=«abc»&state=1",
    "https://b.s3.amazonaws.com/k?X-Amz-Credential=«AKID%2F20260101%2Fs3»&X-Amz-Expires=600"
    f"&X-Amz-Security-Token=«{BODY}»&X-Amz-Signature=«{HEX}{HEX}»",
    f"https://storage.googleapis.com/b/o?X-Goog-Expires=900&amp;X-Goog-Signature=«{HEX * 16}»",
    f"https://a.blob.core.windows.net/c?sv=2024-11-04&sig=«{BODY}%2B%3D»&sp=r",
    f"https://d.cloudfront.net/a.mp4?Expires=1&Signature=«{BODY}~-{BODY}__»&Key-Pair-Id=K2JC",
    rf'"https://a.test/?sp=r\u0026sig=«{BODY}»\u0026sv=1"',
    f"https://a.test/?next=https%3A%2F%2Fb.test%2F%3Ftoken%3D«{HEX}»%26page%3D2",
    f"https://hooks.slack.com/services/T0123ABCD/B0123ABCD/«{BODY[:24]}»",
    f"https://discord.com/api/webhooks/1234567890123456789/«{BODY}-{BODY}»?wait=true",
    f"https://a.webhook.office.com/webhookb2/«{UUID}»@«{UUID}»/IncomingWebhook/«{HEX}»/«{UUID}»",
    f"https://api.telegram.org/bot123456789:«{BODY[:35]}»/sendMessage",
    f"https://a.test/v?hmac=«{HEX}»&sessionid=«{HEX}»&PHPSESSID=«{HEX}»&session=«{BODY}»&page=2",
    f"https://a.test/cart;jsessionid=«{HEX.upper()}» had session_id={HEX}",
    "dial ada:«swordfish»@tcp(db:3306)/shop",
    'DSN="ada:«p@ss/1»@unix(/run/db.sock)/shop" ada:«hunter2»@/shop ada:«hunter2»@db.test:5432',
    f"jdbc:oracle:thin:ada/«tiger»@db:1521/shop https://a.test/?sid=«{HEX}»&jwt=«{BODY}»",
    "at 12:30@home:80 from:ada@shop.example:25 mailto:ada@shop.example",
    "sip:ada@shop.example:5060 app:v1@sha256:1234abcd git@a.test:22",
    f"the bot is 123456789:«AA{BODY[:33]}».",
]
COMMANDS = [
    f"deploy --api-key «{BODY}» --region eu --token «abc123» --password=«swordfish»",
    "deploy --password «swordfish» -v\ndeploy --client-secret '«a b»'",
    f"curl -H 'x-api-key: «{BODY}»' -v",
    "curl -s \\\n  -u ada:«swordfish» https://a.test && docker run -u root:root app",
    f"curl --user 'ada:«a b»' -U«{HEX}»: https://a.test",
    "mysql -u root -p«swordfish» shop; sshpass -p «swordfish» ssh -p 2222 a",
    "docker login -u ada -p «swordfish»; redis-cli -a «swordfish» ping",
    "sqlcmd -S db -U sa -P «swordfish»",
    "Command '['deploy', '--api-key', '«abc»', '-v']' returned non-zero exit status 1.",
    "['/usr/bin/curl', '-u', 'ada:«swordfish»', 'https://a.test']",
    r'"{\"command\": \"curl -u ada:«swordfish» https://a.test\"}"',
]
STATEMENTS = [
    "CREATE USER 'ada'@'%' IDENTIFIED BY '«it''s a b»'; SELECT 'a'",
    'alter user ada identified with caching_sha2_password by "«swordfish»"',
    "GRANT ALL ON shop.* TO ada IDENTIFIED BY '«swordfish»'",
    "CREATE USER ada IDENTIFIED BY «tiger» QUOTA 10M",
    "create role ada\n  with login encrypted password '«swordfish»' valid until 'infinity'",
    "SET PASSWORD FOR ada = '«swordfish»'",
    r'{"sql": "ALTER USER ada IDENTIFIED BY \"«swordfish»\""}',
    "A file is identified by 'name'. CREATE USER ada IDENTIFIED BY '${PASSWORD}'",
]
MARKED = SETTINGS + HEADERS + URLS + COMMANDS + STATEMENTS


def unmarked(text):
    return text.replace("«", "").replace("»", "")


def with_masks(text):
    pieces = text.replace("»", "«").split("«")
    return "[masked]".join(pieces[::2])


# pytest puts a test's id in the environment, where a secret would become the process's own.
@pytest.mark.parametrize("marked", MARKED, ids=with_masks)
def test_secrets_in_text(marked):
    expected = with_masks(marked)
    assert mask(unmarked(marked)) == expected
    assert mask(expected) == expected


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape[0][:16])
def test_the_keys_of_providers(shape):
    for seed in range(200):
        key = made_up(*shape, seed)
        assert mask(f"Incorrect key {key} given") == "Incorrect key [masked] given"


@pytest.mark.slow
@given(
    before=st.text(),
    opening=st.sampled_from([" ", "\n", '"', "=", "(", "日本", "%20", "\x1b[1m"]),
    key=st.sampled_from(KEYS),
    after=st.text(),
    as_json=st.booleans(),
)
def test_a_key_is_masked_wherever_it_stands(before, opening, key, after, as_json):
    text = f"{before}{opening}{key} {after}"
    masked = mask(json.dumps(text) if as_json else text)
    assert key[-12:] not in masked
    assert not as_json or json.loads(masked)


PIECES = [*"\"'\\=:,;&?@/()[]{}<> \n-", "password", "key", "token", "--", "://", "curl -u ", BODY]


@pytest.mark.slow
@given(st.lists(st.sampled_from(PIECES) | st.sampled_from([*map(unmarked, MARKED), *KEYS])))
def test_masking_twice_is_masking_once(pieces):
    once = mask({"text": "".join(pieces), "list": pieces})
    assert mask(once) == once


M = "[masked]"


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        (
            {"AZURE_OPENAI_KEY": HEX, "DB_PASS": "swordfish", "clientSecret": 1234, "PWD": "/a1"},
            {"AZURE_OPENAI_KEY": M, "DB_PASS": M, "clientSecret": M, "PWD": "/a1"},
        ),
        ({"CREDENTIALS": BODY, "key": BODY}, {"CREDENTIALS": M, "key": M}),
        ({"auth": ("ada", "hunter2")}, {"auth": ["ada", M]}),
        ({"cookies": {"sess": HEX, "theme": "dark"}}, {"cookies": {"sess": M, "theme": "dark"}}),
        ({"api_key": {"value": "abc"}}, {"api_key": {"value": M}}),
        ([("x-api-key", "abc"), ("host", "a")], [["x-api-key", M], ["host", "a"]]),
        ([("x-api-key", "abc")], [["x-api-key", M]]),
        (("Authorization", "Bearer abc"), ["Authorization", M]),
        ([(b"x-api-key", b"abc")], [["<binary, 9 bytes>", "<binary, 3 bytes>"]]),
        ([{"name": "x-api-key", "value": "abc"}], [{"name": "x-api-key", "value": M}]),
        ({"Key": "DB_PASSWORD", "Value": "abc"}, {"Key": "DB_PASSWORD", "Value": M}),
        (["go", "--api-key", "a b", "--password=a b"], ["go", "--api-key", M, f"--password={M}"]),
        (
            ["curl", "-u", "ada:a b", "-H", "api-key: a1"],
            ["curl", "-u", f"ada:{M}", "-H", f"api-key: {M}"],
        ),
        (["mysql", "-pabc", "shop"], ["mysql", f"-p{M}", "shop"]),
    ],
)
def test_secrets_in_data(value, masked):
    assert mask(snapshot(value)) == masked
    assert mask(masked) == masked


def test_json_text_is_masked_as_its_data_would_be():
    assert mask('{"password": 1234, "max_tokens": 5}') == f'{{"password": "{M}", "max_tokens": 5}}'
    assert json.loads(mask(json.dumps({"cookies": {"sess": HEX}}))) == {"cookies": {"sess": M}}


def test_a_key_is_in_no_part_of_the_store():
    def job(key):
        with spanloom.start_run(key, key, [key], input={key: key, "password": 123456}):
            spanloom.log_event(key, headers={"Authorization": ["opaque-value"]})
            with spanloom.span(key, kind="tool", input="x" * (limits.MAX_TEXT - 20) + f" {key}"):
                raise ValueError(f"bad key {key}")

    with pytest.raises(ValueError, match=BODY):
        job(f"sk-{BODY}")
    stored = stored_bytes()
    assert b"bad key [masked]" in stored
    assert [s for s in (BODY[:12], ":123456", "opaque-value") if s.encode() in stored] == []


def test_a_key_in_model_settings_goes_and_the_counts_stay(provider, autolog):
    extra = {"extra_headers": {"api-key": "opaque-value"}}
    chat_openai(provider, max_tokens=77, model_kwargs=extra).invoke("Hi")
    [call] = only_run().spans
    assert call.attrs["settings"]["extra_headers"] == "[masked]"
    assert (call.attrs["settings"]["max_completion_tokens"], call.usage.input_tokens) == (77, 1000)
