"""A provider's reports, held against recorded calls."""

import csv
import json
import runpy
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anthropic
import openai
import pytest

import spanloom
from spanloom import Billing, BillingPass, Usage
from spanloom.adapter import open_span
from support.cli import cli
from support.provider import Reply, Tokens

EXAMPLE = Path(__file__).parents[2] / "examples/monthly_bill.py"
DAY = datetime(2026, 11, 3, tzinfo=UTC)
NOON = DAY + timedelta(hours=12)
USED = Usage(100_000, 10_000)
"""$0.225 on gpt-5, and $0.45 on Claude Sonnet 4.5."""
CLAUDE = "claude-sonnet-4-5-20250929"
CLAUDE_COSTS = "usage_date_utc,model,token_type,cost_usd,list_price_usd,cost_type\n"


def record(model="gpt-5", usage=USED, at=NOON, parent=None, **billing):
    span = open_span("model", model, started_at=at, parent=parent)
    span.end(model=model, usage=usage, billing=Billing(**billing), duration_ms=10)


def write(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def openai_page(name, *results, day=DAY):
    start = int(day.timestamp())
    bucket = {"start_time": start, "end_time": start + 86_400, "results": results}
    return write(name, json.dumps({"data": [bucket], "has_more": False, "next_page": None}))


def anthropic_page(name, *results, day=DAY):
    times = {"starting_at": day.isoformat(), "ending_at": (day + timedelta(days=1)).isoformat()}
    return write(name, json.dumps({"data": [times | {"results": results}]}))


def cost(item, usd, **more):
    return {"amount": {"value": usd, "currency": "usd"}, "line_item": item, **more}


def used(input=100_000, output=10_000, model="gpt-5", **more):
    return {"model": model, "input_tokens": input, "output_tokens": output, **more}


def gpt_5_bill(input=100_000, output=10_000, factor=1, model="gpt-5", **more):
    costs = [
        cost(f"{model}, input", input * 1.25e-6 * factor),
        cost(f"{model}, output", output * 1e-5 * factor),
    ]
    usage = used(input, output, model, **more)
    return openai_page("costs.json", *costs), openai_page("usage.json", usage)


def reconcile(*arguments):
    done = cli("reconcile", *arguments, "--json")
    assert done.status in (0, 1), done.err
    result = json.loads(done.out)
    assert result["passed"] == (done.status == 0)
    return result


def causes(*arguments):
    return {row["model"]: row["causes"] for row in reconcile(*arguments)["rows"]}


def test_a_month_with_an_untraced_service_and_a_discount_has_both_named():
    runpy.run_path(EXAMPLE)["fill"]()
    result = reconcile("costs.csv", "usage.csv")
    with open("costs.csv") as file:
        billed = sum(float(row["amount_value"]) for row in csv.DictReader(file))
    assert result["billed_usd"] == pytest.approx(billed)
    assert result["recorded_usd"] == pytest.approx(sum(r.cost_usd for r in all_runs()))
    large = [row for row in result["rows"] if row["model"] == "gpt-5-2025-08-07"]
    assert [row["cause"] for row in large] == ["different rate"] * 30
    sundays = {row["day"]: row["causes"] for row in result["rows"] if row not in large}
    sundays = {day: found for day, found in sundays.items() if found}
    assert sundays == {f"2026-11-{n:02}": {"tokens never seen": 2.8} for n in (1, 8, 15, 22, 29)}

    printed = cli("reconcile", "costs.csv", "usage.csv").out
    assert "Tokens never seen: +$14.00, for gpt-5-mini-2025-08-07." in printed
    assert result["pyproject"] in printed
    rates = {"input_per_1m": 1, "output_per_1m": 8, "cache_read_per_1m": 0.1}
    assert tomllib.loads(result["pyproject"])["tool"]["spanloom"]["prices"] == {
        "gpt-5-2025-08-07": rates
    }
    write("pyproject.toml", result["pyproject"])
    assert cli("reprice").status == 0
    left = {row["cause"] for row in reconcile("costs.csv", "usage.csv")["rows"]}
    assert left == {None, "tokens never seen"}


def all_runs():
    return spanloom.search_runs(limit=None)


def test_real_clients_with_both_conventions_for_cached_tokens(provider, autolog):
    tokens = Tokens(9000, 700, cache_read=4000, cache_write=3000, cache_write_1h=1000)
    provider.script = lambda request: Reply("Hi", tokens=Tokens(9000, 700, cache_read=4000))
    asked = [{"role": "user", "content": "Hi"}]
    with openai.OpenAI(base_url=f"{provider.url}/v1", api_key="none") as client:
        client.chat.completions.create(model="gpt-5", messages=asked)
    provider.script = lambda request: Reply("Hi", tokens=tokens)
    with anthropic.Anthropic(base_url=provider.url, api_key="none") as client:
        client.messages.create(model="claude-opus-5", messages=asked, max_tokens=9)
    gpt, claude = provider.ledger
    claudes_day, gpts_day = (
        run.started_at.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        for run in all_runs()
    )
    counts = {
        "uncached_input_tokens": 2000,
        "cache_read_input_tokens": 4000,
        "cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000},
        "output_tokens": 700,
    }
    cents = {"amount": str(claude.usd * 100), "currency": "USD", "cost_type": "tokens"}
    files = [
        openai_page("1", cost(f"{gpt.model}, input", gpt.usd), day=gpts_day),
        openai_page("2", used(9000, 700, gpt.model, input_cached_tokens=4000), day=gpts_day),
        anthropic_page("3", cents | {"model": claude.model}, day=claudes_day),
        anthropic_page("4", counts | {"model": claude.model}, day=claudes_day),
    ]
    result = reconcile(*files, "--host", "127.0.0.1", "--tolerance", "0%")
    assert result["passed"]
    assert result["recorded_usd"] == pytest.approx(gpt.usd + claude.usd)
    assert [(r["billed_tokens"], r["recorded_tokens"]) for r in result["rows"]] == [(9700,) * 2] * 2
    assert reconcile(*files)["rows"] == result["rows"]


@pytest.mark.parametrize("store", ["runs.db", "runs.jsonl"])
def test_a_call_counts_on_its_own_utc_day(store):
    spanloom.set_tracking_uri(store)
    long_run = open_span("agent", "night shift", started_at=DAY - timedelta(days=40))
    for hours in -1, 0, 23.9, 24:
        at = datetime.fromisoformat("2026-11-02T16:00-08:00") + timedelta(hours=hours)
        record(at=at, parent=long_run)
    long_run.end()
    result = reconcile(*gpt_5_bill(200_000, 20_000))
    assert (result["passed"], result["recorded_usd"]) == (True, 0.45)


def test_only_the_providers_own_calls_count():
    record(host="api.openai.com")
    record(provider="openai")
    record(free="replayed")
    record(host="shop.openai.azure.com")
    record(provider="azure")
    record("openai/gpt-5", host="openrouter.ai", reported_usd=0.3)
    record(reported_usd=0.3)
    record("llama-4", host="api.groq.com", provider="openai")
    record(CLAUDE, host="api.anthropic.com")
    result = reconcile(*gpt_5_bill(200_000, 20_000))
    assert (result["passed"], result["recorded_usd"]) == (True, 0.45)
    assert sum(note.startswith("Left out") for note in result["notes"]) == 4


def test_an_unknown_host_counts_unless_others_are_named_and_the_output_says_which():
    record(host="llm.example.com")
    record("gpt-oss-120b", host="llm.example.com")
    bill = gpt_5_bill()
    counted = cli("reconcile", *bill)
    assert counted.status == 0
    assert "Counted: 1 call ($0.225) that went to llm.example.com;" in counted.out
    left_out = cli("reconcile", *bill, "--host", "api.openai.com")
    assert left_out.status == 1
    assert "Left out: 1 call ($0.225) that went to llm.example.com;" in left_out.out


def test_an_untraced_service_does_not_hide_behind_a_discount():
    record()
    result = reconcile(*gpt_5_bill(125_000, 12_500, factor=0.8))
    assert result["billed_usd"] == result["recorded_usd"]
    assert result["rows"][0]["causes"] == {"tokens never seen": 0.045, "different rate": -0.045}
    assert "input_per_1m = 1\noutput_per_1m = 8" in result["pyproject"]


def test_an_untraced_batch_is_no_discount():
    record()
    costs = [cost("gpt-5, input", 0.125), cost("gpt-5, output", 0.1)]
    costs.append(cost("batch api | gpt-5, input", 0.625))
    usage = openai_page("usage", used(), used(1_000_000, 0, batch=True))
    assert causes(openai_page("costs", *costs), usage) == {"gpt-5": {"tokens never seen": 0.625}}


def test_a_model_without_a_price_gets_the_bills_rates():
    record("gpt-99")
    result = reconcile(*gpt_5_bill(model="gpt-99"))
    [row] = result["rows"]
    assert (row["recorded_usd"], row["causes"]) == (None, {"unpriced calls": 0.225})
    assert '"gpt-99"]\ninput_per_1m = 1.25\noutput_per_1m = 10' in result["pyproject"]


@pytest.mark.parametrize(
    ("requests", "expected"),
    [(2, {"unpriced calls": 0.225}), (9, {"tokens never seen": 0.225, "unpriced calls": None})],
)
def test_a_call_that_reported_no_usage(requests, expected):
    record()
    record(usage=None)
    assert causes(*gpt_5_bill(200_000, 20_000, num_model_requests=requests)) == {"gpt-5": expected}


def test_calls_that_the_bill_lacks():
    record()
    record()
    record("gpt-4o-mini")
    assert causes(*gpt_5_bill()) == {
        "gpt-5": {"tokens not billed": -0.225},
        "gpt-4o-mini": {"tokens not billed": -0.021},
    }


def test_fees_and_other_charges_have_rows_of_their_own():
    record(units={"web_searches": 3})
    lines = [
        cost("gpt-5, input_tokens", 0.125, quantity=100, quantity_unit="1000_tokens"),
        cost("gpt-5, output_tokens", 0.1, quantity=10_000, quantity_unit="tokens"),
        cost("Web search tool calls", 0.03),
        cost("container usage, 4gb", 1.2),
        cost("text-embedding-3-large", 0.13),
    ]
    assert causes(openai_page("costs", *lines)) == {
        "gpt-5": {},
        "web search": {},
        "container usage, 4gb": {"not a model call": 1.2},
        "text-embedding-3-large": {"tokens never seen": 0.13},
    }


def test_an_advisors_tokens_count_for_its_own_model():
    advice = BillingPass("advisor", Usage(10_000, 1000), "claude-opus-5")
    record(CLAUDE, USED + advice.usage, passes=(advice,))
    costs = {"model": CLAUDE, "amount": "45"}, {"model": "claude-opus-5", "amount": "7.5"}
    assert causes(anthropic_page("costs", *costs)) == {CLAUDE: {}, "claude-opus-5": {}}


def test_anthropics_exports_with_display_names_and_whole_cents():
    record(CLAUDE, Usage(4900, 960))
    record("claude-3-5-haiku-20241022", Usage(1000, 100))
    costs = CLAUDE_COSTS + (
        "2026-11-03,Claude Sonnet 4.5,input_no_cache,0.01,0.01,token\n"
        "2026-11-03,Claude Sonnet 4.5,output,0.01,0.01,token\n"
        "2026-11-03,Claude Haiku 3.5,output,0.00,0.00,token\n"
        "2026-11-03,--,--,0.05,0.05,code_execution\n"
    )
    usage = (
        "usage_date_utc,model_version,usage_input_tokens_no_cache,usage_output_tokens\n"
        f"2026-11-03,{CLAUDE},4900,960\n2026-11-03,claude-3-5-haiku-20241022,1000,100\n"
    )
    assert causes(write("costs.csv", costs), write("usage.csv", usage.replace(",", ";"))) == {
        CLAUDE: {},
        "claude-3-5-haiku-20241022": {},
        "code execution": {"not a model call": 0.05},
    }


def test_a_list_price_shows_a_discount_without_a_usage_report():
    record(CLAUDE)
    costs = CLAUDE_COSTS + "2026-11-03,Claude Sonnet 4.5,--,0.36,0.45,token\n"
    result = reconcile(write("costs.csv", costs))
    assert result["rows"][0]["causes"] == {"different rate": -0.09}
    assert "input_per_1m = 2.4\noutput_per_1m = 12" in result["pyproject"]
    row = {"starting_at": "2026-11-03T00:00:00Z", "ending_at": "2026-11-04T00:00:00Z"}
    row |= {"group": {"model": CLAUDE}, "cost": {"amount": "36.0", "list_amount": "45.0"}}
    assert reconcile(write("analytics.json", json.dumps({"data": [row]}))) == result


def test_dollars_alone_leave_the_cause_unknown():
    record()
    costs, usage = gpt_5_bill(200_000)
    assert causes(costs) == {"gpt-5": {"unknown": 0.125}}
    ungrouped = openai_page("all", cost(None, 0.35))
    assert causes(ungrouped) == {None: {"unknown": 0.125}}
    assert causes(ungrouped, usage) == {None: {"tokens never seen": None}}


def test_usage_alone_has_no_dollars():
    record()
    record("text-embedding-3-large", Usage(1000))
    result = reconcile(openai_page("usage", used()))
    assert (result["passed"], result["billed_usd"]) == (True, None)
    assert causes(openai_page("usage", used(200_000))) == {"gpt-5": {"tokens never seen": None}}
    empty = write("empty.csv", f"start_time,end_time\n{DAY.timestamp()},{NOON.timestamp() + 1}\n")
    assert causes(empty) == {"gpt-5": {"tokens not billed": None}}


def test_the_tolerance():
    record()
    assert reconcile(*gpt_5_bill(factor=1.009))["passed"]
    assert not reconcile(*gpt_5_bill(factor=1.02))["passed"]
    assert reconcile(*gpt_5_bill(factor=1.02), "--tolerance", "3%")["passed"]
    assert "with its sign" in cli("reconcile", *gpt_5_bill(), "--tolerance", "3").err


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("Date,Slug,Usage\n2026-11-03,gpt-5,1\n", "its columns are: date, slug, usage"),
        ("start_time,end_time,images\n0,60,1\n", "its fields are: start_time, end_time, images"),
        ('{"daily_costs": []}', "no usage or cost report"),
        ('{"data": [', "truncated"),
        ("start_time,end_time,amount_value,amount_currency\n0,60,1,eur\n", "currency is eur"),
        ('start_time,end_time,amount_value\n0,60,"1,5"\n', "line 2: amount_value is '1,5'"),
        ("start_time,end_time,amount_value\n0,60,nan\n", "amount_value is 'nan'"),
        ("start_time,end_time,amount_value\n0,60\n", "line 2 has 2 cells"),
        ("start_time,end_time,amount_value\n0,604800,1\n", "one for each UTC day"),
        ("usage_date_utc,cost_usd\n03/11/2026,1\n", "usage_date_utc is '03/11/2026'"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(content, named):
    done = cli("reconcile", write("bill", content))
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("spanloom: bill")
    assert named in done.err


def test_pages_add_up_but_no_day_counts_twice():
    first = openai_page("first", cost("gpt-5, input", 1))
    second = openai_page("second", cost("gpt-5, input", 2), day=DAY + timedelta(days=1))
    record()
    assert reconcile(first, second)["billed_usd"] == 3
    assert "both cover 2026-11-03" in cli("reconcile", first, second, first).err
