"""Make a month of a made-up shop's model calls, and OpenAI's two reports on that month.

    python examples/monthly_bill.py
    spanloom reconcile costs.csv usage.csv

The bill differs from the recorded calls. Find out why. No model is called.
"""

import csv
from datetime import UTC, datetime, timedelta

import spanloom
from spanloom.adapter import open_span

LARGE = "gpt-5-2025-08-07"
SMALL = "gpt-5-mini-2025-08-07"
# Dollars for a million tokens. The shop gets the large model for a fifth below its list price.
RATES = {
    LARGE: {"input": 1.0, "cached input": 0.1, "output": 8.0},
    SMALL: {"input": 0.25, "cached input": 0.025, "output": 2.0},
}
# Nobody traces the service that uses these tokens each Sunday.
NEWSLETTER = spanloom.Usage(input_tokens=4_000_000, output_tokens=900_000)
SUNDAY = 6


def record_calls(day: datetime, model: str) -> spanloom.Usage:
    total = spanloom.Usage()
    for hour in 9, 15:
        usage = spanloom.Usage(90_000 + 1000 * day.day, 20_000, cache_read_tokens=30_000)
        call = open_span("model", model, started_at=day + timedelta(hours=hour))
        call.end(model=model, usage=usage, duration_ms=900)
        total += usage
    return total


def write_csv(name: str, rows: list[dict[str, object]]) -> None:
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def fill() -> None:
    costs: list[dict[str, object]] = []
    usages: list[dict[str, object]] = []
    for number in range(1, 31):
        day = datetime(2026, 11, number, tzinfo=UTC)
        times = {"start_time": int(day.timestamp()), "end_time": int(day.timestamp()) + 86_400}
        for model, rates in RATES.items():
            used = record_calls(day, model)
            if model == SMALL and day.weekday() == SUNDAY:
                used += NEWSLETTER
            counts = {
                "input_tokens": used.input_tokens,
                "input_cached_tokens": used.cache_read_tokens,
                "output_tokens": used.output_tokens,
            }
            usages.append({**times, "model": model, **counts})
            for kind, tokens in (
                ("input", used.input_tokens - used.cache_read_tokens),
                ("cached input", used.cache_read_tokens),
                ("output", used.output_tokens),
            ):
                amount = {"amount_value": tokens * rates[kind] / 1e6, "amount_currency": "usd"}
                costs.append({**times, **amount, "line_item": f"{model}, {kind}"})
    spanloom.flush(60)
    write_csv("costs.csv", costs)
    write_csv("usage.csv", usages)


if __name__ == "__main__":
    fill()
    print("Now run: spanloom reconcile costs.csv usage.csv")
