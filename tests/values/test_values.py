"""Any Python value is stored as valid JSON, and a bad one costs only itself."""

import dataclasses
import json
import math

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spanloom
from spanloom._values import limits
from spanloom.adapter import snapshot
from support.cli import cli


class Hostile:
    def __repr__(self):
        raise RuntimeError("no")


class HostileMapping(dict):
    def __iter__(self):
        raise RuntimeError("no")

    keys = __iter__


class HostileError(Exception):
    __str__ = Hostile.__repr__


def stored(value):
    with spanloom.span("step", input={"before": 1, "value": value, "after": 2}):
        pass
    kept = spanloom.get_run("last").spans[0].input
    assert (kept["before"], kept.get("after", 2)) == (1, 2)
    return kept["value"]


def test_a_dict_that_holds_itself():
    loop, shared = {"name": "loop"}, [1]
    loop |= {"self": loop, "a": shared, "b": shared}
    assert stored(loop) == {"name": "loop", "self": "<cycle>", "a": [1], "b": [1]}


def test_two_thousand_levels():
    deep = []
    for _ in range(2000):
        deep = [deep]
    assert json.dumps(stored(deep)) == "[" * 63 + '"<cut: too deep>"' + "]" * 63


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({(1, 2): "a", 1: "b", "1": "c", None: "d"}, ["a", "b", "c", "d"]),
        ([Hostile(), HostileMapping(a=1), 3], ["<unrepresentable>", "<unrepresentable>", 3]),
        ([math.nan, -math.inf, 2**70, 10**5000], ["nan", "-inf", str(2**70), "<unrepresentable>"]),
        ([b"\xff\x00", "lone \ud800", {1}], ["<binary, 2 bytes>", "lone ?", [1]]),
    ],
    ids=["keys", "raising", "numbers", "others"],
)
def test_awkward_values(value, expected):
    kept = stored(value)
    assert (list(kept.values()) if isinstance(kept, dict) else kept) == expected


def test_a_generator_is_not_consumed():
    numbers = (n for n in range(3))
    assert stored(numbers).startswith("<generator")
    assert list(numbers) == [0, 1, 2]


def test_fields_that_hide_from_repr_stay_hidden():
    @dataclasses.dataclass
    class Login:
        user: str
        pin: str = dataclasses.field(repr=False)

    class Account(pydantic.BaseModel):
        login: Login
        code: pydantic.SecretStr

    kept = stored(Account(login=Login("ada", "1234"), code="5678"))
    assert kept == {"login": {"user": "ada"}, "code": "SecretStr('**********')"}


def test_cuts_say_how_much_is_gone():
    assert stored("x" * 20_000_000) == "x" * limits.MAX_TEXT + "<cut: 18000000 more characters>"
    *items, mark = stored(list(range(150_000)))
    assert mark == f"<cut: {150_000 - len(items)} more items>"
    assert len(items) > 99_000


def test_names_and_errors_that_cannot_be_printed():
    with pytest.raises(HostileError), spanloom.start_run(Hostile(), Hostile(), Hostile()):
        raise HostileError
    run = spanloom.get_run("last")
    assert (run.name, run.error.message) == ("Hostile", "<unrepresentable>")


def test_ctrl_c_in_a_repr_reaches_the_app():
    class Slow:
        def __repr__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        spanloom.log_event("step", value=Slow())


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.sampled_from("$+"), inner),
    max_leaves=20,
)
ATOMS = st.one_of(
    st.integers(),
    st.floats(),
    st.text(st.characters()),
    st.binary(),
    st.datetimes(),
    st.decimals(allow_nan=False),
    st.complex_numbers(),
    st.builds(Hostile),
)
ANYTHING = st.recursive(
    ATOMS,
    lambda inner: st.tuples(inner, inner) | st.dictionaries(ATOMS, inner) | st.frozensets(ATOMS),
    max_leaves=20,
)


@pytest.mark.slow
@pytest.mark.parametrize("store", ["runs.db", "runs.jsonl"])
@settings(max_examples=50)
@given(value=PLAIN)
def test_plain_data_comes_back_unchanged(store, value):
    spanloom.set_tracking_uri(store)
    spanloom.configure(mask_credentials=False)
    assert stored(value) == value


@pytest.mark.slow
@given(value=ANYTHING)
def test_anything_is_stored_as_strict_json(value):
    copy = snapshot(value)
    assert snapshot(copy) == copy
    stored(value)
    json.loads(cli("show", "--json").out, parse_constant=pytest.fail)
