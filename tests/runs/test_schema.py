"""The published schema. `python -m runs.test_schema`, run in tests/, writes it anew."""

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
    def evened(node):
        # Releases of msgspec differ in the order of a union, and in a docstring's indentation.
        tidy = {"anyOf": lambda choices: sorted(choices, key=str), "description": str.split}
        return {key: tidy[key](value) if key in tidy else value for key, value in node.items()}

    published, current = PUBLISHED.read_text(), json.dumps(schema())
    assert json.loads(published, object_hook=evened) == json.loads(current, object_hook=evened)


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
