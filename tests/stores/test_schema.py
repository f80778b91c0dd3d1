"""The published schema. `python -m stores.test_schema`, run in tests/, writes it anew."""

import json
from pathlib import Path

import jsonschema
import msgspec

import spanloom
from support.apps.deep import QUESTION, deep_agent

PUBLISHED = Path(__file__).parents[2] / "docs" / "events.schema.json"


def schema():
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "Spanloom event"} | msgspec.json.schema(spanloom.Event)


def test_the_published_schema_is_current():
    def in_order(node):
        # Releases of msgspec list the choices of a union in different orders.
        return node | {"anyOf": sorted(node["anyOf"], key=str)} if "anyOf" in node else node

    published, current = PUBLISHED.read_text(), json.dumps(schema())
    assert json.loads(published, object_hook=in_order) == json.loads(current, object_hook=in_order)


def test_real_events_fit_it_and_may_gain_fields(provider, autolog):
    spanloom.configure(sinks=[sink := spanloom.MemorySink()])
    with spanloom.start_run("job") as run:
        spanloom.log_event("begun")
        deep_agent(provider).invoke(QUESTION)
        spanloom.flush()
        events = sink.events(run.id)
    assert {type(event).__name__ for event in events} == {"SpanStart", "SpanEnd", "Mark"}
    validator = jsonschema.Draft202012Validator(json.loads(PUBLISHED.read_text()))
    for event in events:
        fields = json.loads(msgspec.json.encode(event)) | {"added_later": 1}
        validator.validate(fields)
        assert msgspec.convert(fields, spanloom.Event) == event
    assert not validator.is_valid({"type": "span.end", "run_id": run.id, "project": "default"})


if __name__ == "__main__":
    PUBLISHED.write_text(json.dumps(schema(), indent=2) + "\n")
