"""Rules, their messages and their state, against a webhook on loopback."""

import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qsl

import httpx
import pytest

import spanloom
from spanloom.stores import RunQuery, open_store
from spanloom.viewer import screen_view
from spanloom_alerts import firing
from spanloom_alerts._check import Checker
from spanloom_alerts._rules import read_rules
from spanloom_server import create_app
from support.cli import cli, cli_json
from support.plain_runs import plain_run, put
from support.server import ServerProcess, serving, serving_store

EXAMPLE = Path(__file__).parents[2] / "examples/doubled_bill.py"
DB = "spanloom.db"


def rule(hook=None, file="pyproject.toml", **fields):
    fields = {"name": "watch", "metric": "cost", "window": "2h"} | fields
    if hook:
        fields.setdefault("notify", [hook.url])
    lines = [f"{key.replace('__', '.')} = {json.dumps(value)}" for key, value in fields.items()]
    Path(file).write_text("\n".join(["[[tool.spanloom.alerts]]", *lines]))


def check(uri=DB, hours_later=0, at=None):
    """Check as a new process would, at some other time."""
    at = at or datetime.now(UTC) + timedelta(hours=hours_later)
    with open_store(uri) as store:
        return list(Checker(store, read_rules(None)).check("http://127.0.0.1:3000", at))


def fired(**fields):
    rule(**fields)
    return {alert["key"]: alert["value"] for alert in cli_json("alerts", "--dry-run")}


def kinds(hook):
    return [message["type"] for message in hook.messages]


def test_the_doubled_bill_sends_one_alert_that_names_the_customer_and_the_tool(hook):
    runpy.run_path(EXAMPLE)["fill"](days=10)
    rule(hook, window="8d", by="user", above=0.35)
    assert [cli("alerts").status, cli("alerts").status] == [0, 0]
    [message] = hook.messages
    assert message["title"] == "watch: user customer-23"
    assert "loop in the tool track_parcel" in message["message"]
    assert "A-7741" not in message["message"]

    [loop] = spanloom.search_runs(session_id="chat-0")
    rule(hook, name="usual", window="12h", times_usual=2)
    check(at=loop.started_at + timedelta(minutes=5))
    assert "Added most: user customer-23" in hook.messages[1]["message"]
    assert "loop in the tool track_parcel" in hook.messages[1]["message"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"above": 6}, {None: 7}),
        ({"above": 7}, {}),
        ({"above": 6, "min_runs": 5}, {}),
        ({"above": 2, "by": "user"}, {"ann": 3, "bob": 4}),
        ({"above": 3, "by": "model"}, {"large": 6}),
        ({"above": 3, "by": "release"}, {"v2": 6}),
        ({"above": 3, "by": "meta.plan"}, {"free": 4}),
        ({"above": 0, "where__user": "ann", "where__release": "v1"}, {None: 1}),
        ({"above": 0, "where__meta__plan": "free"}, {None: 4}),
        ({"below": 9}, {}),
        ({"below": 9, "by": "user"}, {"ann": 3, "cy": 0}),
        ({"metric": "runs", "above": 3}, {None: 4}),
        ({"metric": "runs", "below": 1, "window": "30m"}, {None: 0}),
        ({"metric": "runs", "below": 1, "by": "user"}, {"cy": 0}),
        ({"metric": "failure_rate", "above": 0.3, "by": "user"}, {"ann": 0.5}),
        ({"metric": "p95_ms", "above": 500}, {None: 900}),
        ({"metric": "p95_ms", "above": 500, "by": "user"}, {"bob": 900}),
        ({"metric": "p95_ms", "above": 0, "by": "model"}, {"m": 1, "large": 1}),
        ({"metric": "unpriced_calls", "above": 0}, {None: 1}),
        ({"metric": "score.right", "below": 0.6}, {None: 0.5}),
        ({"metric": "score.absent", "below": 0.6}, {}),
    ],
)
def test_each_metric(fields, expected):
    second = {"model": "large", "release": "v2"}
    put(
        DB,
        plain_run(1, usd=1, user_id="ann", release="v1"),
        plain_run(2, usd=2, user_id="ann", status="error", **second),
        plain_run(3, usd=4, user_id="bob", ms=900, metadata={"plan": "free"}, **second),
        plain_run(4, usd=None, user_id="bob"),
        plain_run(5, hours_ago=30, usd=50, user_id="cy"),
    )
    if "score" in fields.get("metric", ""):
        spanloom.score(f"{1:032x}", "right", True)
        spanloom.score(f"{2:032x}", "right", False)
    assert fired(**fields) == expected


def test_usual_is_the_same_time_of_the_week_or_else_of_the_day():
    put(DB, plain_run(0, usd=10), plain_run(1, hours_ago=25, usd=1))
    assert fired(times_usual=3) == {}
    put(DB, *(plain_run(day, hours_ago=24 * day + 1, usd=1) for day in range(2, 7)))
    assert fired(times_usual=3) == {None: 10}
    assert "where $1.00 is usual" in cli("alerts", "--dry-run").out
    put(DB, *(plain_run(day, hours_ago=24 * day + 1, usd=9) for day in (7, 14, 21)))
    assert fired(times_usual=3) == {}
    assert fired(times_usual=0.5, metric="runs", window="30m") == {}


@pytest.mark.parametrize("by", [None, "user", "session", "provider", "day", "project", "agent"])
def test_it_fires_once_ends_once_and_may_fire_again(hook, by):
    labels = {"user_id": "ann", "session_id": "chat", "model": "gpt-5", "name": "desk"}
    put(DB, plain_run(1, usd=5, **labels))
    rule(hook, above=1, **({"by": by} if by else {}))
    [outcome] = check()
    check()
    assert [(each.key, each.value, each.limit) for each in firing()] == [(outcome.key, 5, 1)]
    check(hours_later=3)
    check(hours_later=3)
    assert firing() == []
    put(DB, plain_run(2, hours_ago=-3, usd=5, **labels))
    check(hours_later=4)
    assert kinds(hook) == ["failure", "success", "failure"]
    assert hook.messages[0]["title"] == hook.messages[1]["title"]
    assert "is over" in hook.messages[1]["message"]


def test_a_silent_key_stays_firing_until_it_is_back(hook):
    put(DB, plain_run(1, hours_ago=5, project="shop"))
    rule(hook, metric="runs", below=1, by="project")
    check()
    check(hours_later=24 * 20)
    assert "The last run began at" in hook.messages[0]["message"]
    assert kinds(hook) == ["failure"]
    put(DB, plain_run(2, hours_ago=-24 * 20, project="shop"))
    check(hours_later=24 * 20 + 1)
    assert kinds(hook) == ["failure", "success"]


@pytest.mark.slow
def test_several_checks_at_once_send_one_message(hook, shared_uri):
    put(shared_uri, plain_run(1, usd=5, user_id="ann"), plain_run(2, usd=5, user_id="bob"))
    start = threading.Barrier(4)

    def racer(uri, hours_later):
        start.wait()
        check(uri, hours_later)

    with serving_store(shared_uri) as url, ThreadPoolExecutor(4) as pool:
        # The server starts without the rule, since its clock would not move with the racers'.
        rule(hook, above=1, by="user")
        for hours_later in 0, 3:
            list(pool.map(racer, [shared_uri, url] * 2, [hours_later] * 4))
    assert sorted((each["title"], each["type"]) for each in hook.messages) == [
        (f"watch: user {user}", kind) for user in ("ann", "bob") for kind in ("failure", "success")
    ]


def test_a_failed_delivery_is_tried_again_for_that_url_alone(hook, monkeypatch, caplog):
    put(DB, plain_run(1, usd=5))
    monkeypatch.setenv("HOOK", f"{hook.url}/s3cret")
    rule(above=1, notify=[f"{hook.url}/up", "${HOOK}"])
    hook.down.add("/s3cret")
    done = cli("alerts")
    assert done.status == 1
    assert "notify URL 2 (json://) answered 500" in done.err
    assert "s3cret" not in done.out + done.err + caplog.text
    check(hours_later=3)
    hook.down.clear()
    check(hours_later=4)
    check(hours_later=4)
    assert [(each["path"], each["type"]) for each in hook.messages] == [
        (path, kind) for path in ("/up", "/s3cret") for kind in ("failure", "success")
    ]
    assert hook.messages[2]["message"] == hook.messages[0]["message"]


def test_what_a_killed_sender_had_claimed_is_sent_later(hook, monkeypatch):
    put(DB, plain_run(1, usd=5))
    rule(hook, above=1)
    with monkeypatch.context() as patch:
        patch.setattr("spanloom_alerts._check._CLAIM", timedelta())
        patch.setattr("apprise.Apprise.notify", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            check()
    check()
    assert kinds(hook) == ["failure"]


@pytest.mark.slow
def test_a_message_says_why_and_its_link_finds_the_runs(hook):
    secret = {"asked": "my card is blue", "answered": "so it is blue", "status": "error"}
    put(
        DB,
        *(plain_run(n, user_id="ann & co", release="v2", **secret) for n in (1, 2)),
        plain_run(3, user_id="ann & co", release="v1"),
        plain_run(4, user_id="bob"),
    )
    rule(hook, metric="failure_rate", above=0.5, by="user", viewer="https://runs.test/")
    check()
    first, added, error, link = hook.messages[0]["message"].splitlines()
    assert first.startswith("The failure rate was 66.7% in the 2h up to ")
    assert first.endswith("UTC, above the limit of 50%.")
    assert added == "Added most: model m (2 of 3 failed), release v2 (2 of 2 failed)."
    assert error == "Commonest error: KeyError in look (2 runs)."
    filters = parse_qsl(link.removeprefix("The runs: https://runs.test/#"))
    with serving_store(DB) as url:
        assert len(httpx.get(f"{url}/api/runs", params=filters).json()["runs"]) == 2


@pytest.mark.slow
def test_an_alert_on_a_score_leads_to_the_runs_that_scored_low():
    put(DB, plain_run(1, user_id="ann"), plain_run(2, user_id="bob", status="error"))
    spanloom.score(f"{1:032x}", "right", False)
    spanloom.score(f"{2:032x}", "right", True)
    rule(metric="score.right", below=0.9)
    [alert] = cli_json("alerts", "--dry-run")
    assert "Added most: user ann (1 score, mean 0)" in alert["message"]
    assert "KeyError" not in alert["message"]
    filters = parse_qsl(alert["message"].partition("/#")[2])
    with serving_store(DB) as url:
        [run] = httpx.get(f"{url}/api/runs", params=filters).json()["runs"]
    assert run["user_id"] == "ann"


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_recorded_text_stays_text(hook, form):
    user = "<!channel> <b>x</b> @everyone [a](http://b.test)\n\x1b[31m*z*"
    put(DB, plain_run(1, usd=5, user_id=user))
    rule(above=1, notify=[f"{hook.url}/?format={form}"])
    assert "\x1b" not in cli("alerts").out
    body = hook.messages[0]["message"]
    assert "channel" in body
    for markup in "<!", "<b>", "@everyone", "](", "http://b", "\x1b":
        assert markup not in body
    assert form != "markdown" or "*z*" not in body


def test_no_byte_of_a_deleted_user_is_left_by_an_alert(hook):
    put(DB, plain_run(1, usd=5, user_id="customer-77"))
    rule(hook, above=1, by="user", notify=[hook.url, f"{hook.url}/down"])
    hook.down.add("/down")
    check()
    assert cli("delete", "--user", "customer-77").status == 0
    assert firing() == []
    assert not any(b"customer-77" in path.read_bytes() for path in Path().glob(f"{DB}*"))
    hook.down.clear()
    check()
    assert "customer-77" not in json.dumps(hook.messages[1:])
    with open_store(DB) as store:
        assert list(store.shared_values("")) == ["alerts/salt"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"metric": "price", "above": 1}, "metric is 'price'"),
        ({}, "give one number"),
        ({"above": 1, "below": 2}, "give one number"),
        ({"above": "lots"}, "above"),
        ({"abvoe": 1}, "unknown field `abvoe`"),
        ({"above": 1, "window": "3M"}, "window is '3M'"),
        ({"above": 1, "by": "colour"}, "cannot group by 'colour'"),
        ({"above": 1, "where__projcet": "x"}, "unknown field `projcet`"),
        ({"above": 1, "where__status": "bad"}, "unknown status 'bad'"),
        ({"above": 5, "metric": "failure_rate"}, "write 5% as 0.05"),
        ({"above": 1, "notify": ["${NO_SUCH_URL}"]}, "variable NO_SUCH_URL"),
        ({"above": 1, "notify": ["nope://u:s3cret@127.0.0.1"]}, "URL 1 (nope://) is not a URL"),
        ({"above": 1, "notify": ["s3cret"]}, "URL 1 is not a URL"),
    ],
)
def test_a_wrong_rule_is_refused_at_start_with_its_name(fields, cause):
    rule(file="rules.toml", **fields)
    for command in ["alerts"], ["ui", "--port=0"]:
        done = cli(*command, "--rules", "rules.toml")
        assert (done.status, done.out) == (2, "")
        assert "the rule 'watch'" in done.err
        assert cause in done.err
        assert "s3cret" not in done.err


def test_a_store_without_shared_values_allows_only_a_dry_run(hook):
    put("runs.jsonl", plain_run(1, usd=5))
    rule(hook, above=1)
    assert "use SQLite or PostgreSQL" in cli("alerts", "--uri", "runs.jsonl").err
    assert len(cli_json("alerts", "--uri", "runs.jsonl", "--dry-run")) == 1
    assert hook.messages == []


def test_rules_beside_prices_leave_the_prices_in_force():
    rule(above=1)
    with open("pyproject.toml", "a") as file:
        file.write("\n[tool.spanloom.prices.acme]\ninput_per_1m = 2\noutput_per_1m = 8\n")
    assert cli_json("prices", "acme")[0]["input_per_1m"] == 2


@pytest.mark.slow
def test_the_server_checks_the_rules_of_a_file(hook):
    put(DB, plain_run(1, usd=5))
    rule(hook, file="rules.toml", above=1)
    with ServerProcess("--rules", "rules.toml") as server:
        assert hook.has_message.wait(60)
    assert f"The runs: {server.url}/#since=" in hook.messages[0]["message"]
    assert server.token not in hook.messages[0]["message"]


@pytest.mark.slow
def test_the_server_checks_again_after_a_round_has_failed(hook, monkeypatch, caplog):
    real_check = Checker.check

    def fail_once(*arguments):
        monkeypatch.setattr(Checker, "check", real_check)
        raise spanloom.StoreError("the store is away")

    monkeypatch.setattr(Checker, "check", fail_once)
    monkeypatch.setattr("spanloom_alerts._plugin._SECONDS", 0.01)
    put(DB, plain_run(1, usd=5))
    rule(hook, above=1)
    with serving(create_app(DB)):
        assert hook.has_message.wait(60)
    assert "alerts failed, and will be tried again: the store is away" in caplog.text
    assert check()[0].sent == 0


def test_the_judges_runs_hide_no_failure_and_no_silence():
    judges = [plain_run(number, hours_ago=0.1, release="judges") for number in (3, 4)]
    put(DB, plain_run(1, status="error"), plain_run(2), *judges)
    assert fired(metric="failure_rate", above=0.4) == {None: 0.5}
    assert fired(metric="runs", window="30m", below=1) == {None: 0}
    assert fired(above=0.03) == {None: 0.04}


def test_one_thumb_among_many_runs_is_too_few():
    put(DB, *map(plain_run, (1, 2, 3)))
    spanloom.score(f"{1:032x}", "thumb", False)
    assert fired(metric="score.thumb", below=0.5, min_runs=2) == {}
    spanloom.score(f"{2:032x}", "thumb", False)
    assert fired(metric="score.thumb", below=0.5, min_runs=2) == {None: 0}


def test_a_message_tells_of_lost_runs():
    put(DB, plain_run(1, status="lost"), plain_run(2))
    rule(metric="failure_rate", above=0.1)
    assert "Lost, as when a process is killed: 1 run." in cli("alerts", "--dry-run").out


def test_the_viewer_says_when_an_alert_is_no_longer_checked_and_keeps_no_users_filter():
    put(DB, plain_run(1, hours_ago=4, usd=5, user_id="customer-77"))
    rule(above=1, where__user="customer-77")
    check(hours_later=-3)
    with open_store(DB) as store:
        [row] = screen_view(store, "alerts", RunQuery(), {}).rows
        assert "customer-77" not in json.dumps(store.shared_values(""))
    assert row.unchecked_since == row.fired_at
    assert row.runs is None
