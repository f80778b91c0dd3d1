"""In a loop of one's own, traced functions are answered, and all others stop the replay."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import enum
import uuid
from pathlib import Path
from typing import NamedTuple

import httpx
import msgspec
import pytest
from pydantic import BaseModel, PrivateAttr

import spanloom
from spanloom.adapter import open_span
from spanloom_replay._playback.gate import Permissions
from spanloom_replay._playback.player import Player
from spanloom_replay._session import Session
from support.effects import effect, effects
from support.provider import Reply, call, clients
from support.replays import last_recorded, own_loop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("autolog")]
as_tool = spanloom.trace(kind="tool")


def recorded_job(provider, work):
    """Record `work` in a run with one model call. Return it as a function, and its result."""

    def job():
        with spanloom.start_run("job"):
            own_loop(provider, {})
            return work()

    first = job()
    assert effects()
    return job, first


class State(enum.Enum):
    PAID = "paid"


class Line(NamedTuple):
    item: str
    price: decimal.Decimal


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    lines: list[Line]
    state: State

    def __post_init__(self):
        effect("constructed")


class Invoice(BaseModel):
    id: uuid.UUID
    due: datetime.date


class Point(msgspec.Struct):
    at: tuple[int, int]


@dataclasses.dataclass
class Basket:
    owner: str
    _items: list = dataclasses.field(default_factory=lambda: effect("factory") or [], repr=False)
    _prices: dict = dataclasses.field(default_factory=dict, repr=False)
    _seen: set = dataclasses.field(default_factory=set, repr=False)


def local_value():
    @dataclasses.dataclass
    class Local:
        number: int

    return Local(1)


VALUES = {
    "plain": lambda: [None, "2026-01-02", 1, 1.5, {"a/b": [True]}],
    "none": lambda: None,
    "dataclass": lambda: Order([Line("tea", decimal.Decimal("1.10"))] * 2, State.PAID),
    "model": lambda: {"a/~b": Invoice(id=uuid.UUID(int=1), due=datetime.date(2026, 1, 2))},
    "mixed": lambda: [(1, {2}), Path("a"), 2**70, float("inf"), Point((1, 2)), "text"],
    "times": lambda: (datetime.datetime(2026, 1, 2), datetime.timedelta(-1, 5, 7)),
    "keys": lambda: {1: (2,), 3: collections.Counter("aab")},
    "local": local_value,
    "empty hidden fields": lambda: [Basket("ann"), Basket("bob")],
}


@pytest.mark.parametrize("name", VALUES)
def test_a_result_comes_back_with_its_classes(provider, replaying, name):
    job, first = recorded_job(provider, as_tool(lambda: effect() or VALUES[name]()))
    with replaying() as session:
        again = job()
    assert (again, repr(again)) == (first, repr(first))
    assert (effects(), session.player.notes) == ([], [])


class Connection:
    pass


@dataclasses.dataclass
class Login:
    pin: str = dataclasses.field(repr=False)


class Cached(BaseModel):
    _hits: int = PrivateAttr(3)


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"db": Connection()}, "Connection"),
        (Login("1234"), "Login with fields that are not kept"),
        (Basket("ann", ["tea"]), "Basket with fields that are not kept"),
        (Cached(), "Cached with fields that are not kept"),
        ({(1, 2): 3}, "keys are not text"),
        (iter([1]), "list_iterator"),
        (b"\x00\x01", "was cut"),
    ],
)
def test_a_result_that_cannot_be_made_again_stops_the_replay(provider, replaying, value, said):
    job, _ = recorded_job(provider, spanloom.trace("load", kind="tool")(lambda: effect() or value))
    with replaying(stops=said) as session:
        job()
    assert "--run-tool load" in session.problem
    assert effects() == []


def test_an_older_recording_is_read_by_the_annotation_or_noted(provider, replaying):
    @as_tool
    def annotated() -> list[Invoice]:
        effect()
        return [Invoice(id=uuid.UUID(int=1), due=datetime.date(2026, 1, 2))]

    @as_tool
    def bare():
        return (1, 2)

    @as_tool
    def opaque() -> Connection:
        return Connection()

    results = []
    job, _ = recorded_job(
        provider, lambda: [results.append(f()) for f in (annotated, bare, opaque)]
    )
    recorded = last_recorded()
    for span in recorded.spans.values():
        span.attrs.pop("python_types", None)
    with replaying(recorded=recorded, stops="the tool opaque is no") as session:
        job()
    assert (results[3:], effects()) == ([results[0], [1, 2]], [])
    assert ["the tool bare returned" in note for note in session.player.notes] == [True]


def test_coroutines_generators_methods_and_nested_tools_are_answered(provider, replaying):
    class Shop:
        @as_tool
        def refund(self, db, order):
            effect()
            return f"refunded {order}: {self.stock(order)}"

        @as_tool
        @staticmethod
        def stock(order):
            effect()
            return counter.pop()

    @as_tool
    async def fetch(order):
        effect()
        return (order,)

    @as_tool
    def pages():
        effect()
        yield State.PAID
        yield "two"
        return (3,)

    @as_tool
    async def feed():
        effect()
        yield (1,)

    @as_tool
    def lazily():
        return (effect() or number for number in range(2))

    def delegate():
        returned = yield from pages()
        yield returned

    async def awaited():
        return await asyncio.gather(fetch(1), fetch(order=2)), [each async for each in feed()]

    def work():
        shop = Shop()
        streams = list(delegate()), next(pages()), next(lazily())
        return shop.refund(Connection(), 7), shop.stock(7), streams, asyncio.run(awaited())

    counter = [1, 2]
    job, first = recorded_job(provider, work)
    tools = [span.name for span in spanloom.get_run("last").spans if span.kind == "tool"]
    with replaying():
        assert job() == first
    tools.remove("stock")
    assert [span.name for span in spanloom.get_run("last").spans if span.kind == "tool"] == tools
    assert effects() == []


def test_a_generator_gives_no_more_than_was_recorded(provider, replaying):
    @as_tool
    def pages():
        effect()
        yield from range(3)

    take = [next]
    job, _ = recorded_job(provider, lambda: take[0](pages()))
    take[0] = list
    with replaying(stops="pages was cancelled before its end"):
        job()


class DeclinedError(ValueError):
    def __init__(self, code, *, connection):
        super().__init__(f"declined with {code}")
        self.code = code
        self.connection = connection


@pytest.mark.parametrize(
    ("error", "read"),
    [
        (KeyError("order"), lambda error: (type(error), error.args)),
        (FileNotFoundError(2, "No such file", "a"), lambda error: (error.errno, error.filename)),
        (DeclinedError(51, connection=None), lambda error: (type(error), error.code)),
        (httpx.ConnectError("down"), type),
    ],
)
def test_an_exception_comes_back_with_its_attributes(provider, replaying, error, read):
    @as_tool
    def pay():
        effect()
        raise error

    def work():
        with pytest.raises(type(error)) as raised:
            pay()
        return str(raised.value), read(raised.value)

    job, first = recorded_job(provider, work)
    with replaying():
        assert job() == first
    assert effects() == []


def test_reading_what_an_exception_has_lost_stops_the_replay(provider, replaying):
    @as_tool
    def pay():
        effect()
        raise DeclinedError(51, connection=Connection())

    def work():
        try:
            pay()
        except DeclinedError as error:
            return error.connection

    job, _ = recorded_job(provider, work)
    with replaying(stops="reads `connection` of an error of the tool pay"):
        job()


def test_a_block_stops_before_its_body_unless_it_is_named(provider, replaying):
    def work():
        with spanloom.span("charge", kind="tool"):
            effect()

    job, _ = recorded_job(provider, work)
    recorded = last_recorded()
    with replaying(stops="charge is a `with` block"):
        job()
    assert effects() == []
    with replaying(recorded=recorded, run_tools=["charge"]):
        job()
    assert effects() == ["ran"]


def test_only_the_named_tool_runs_and_not_those_that_it_calls(provider, replaying):
    @as_tool
    def charge():
        effect("charge")
        return "charged"

    @as_tool
    def checkout():
        effect("checkout")
        return charge()

    job, _ = recorded_job(provider, checkout)
    with replaying(run_tools=["checkout"]):
        assert job() == "charged"
    assert effects() == ["checkout"]


def wire_money(order):
    effect()
    return "sent"


@pytest.mark.parametrize("turns", [1, 9], ids=["the last reply", "an earlier one"])
def test_a_plain_function_stops_the_replay_unless_it_is_named(provider, replaying, turns):
    provider.replies(Reply(calls=[call("wire_money", order=7)]), Reply("Done."))
    own_loop(provider, {"wire_money": wire_money}, turns=turns)
    recorded = last_recorded()
    assert effects() == ["ran"]
    with replaying(stops="use --run-tool wire_money; to let every tool run, --tools live"):
        own_loop(provider, {"wire_money": wire_money}, turns=turns)
    assert effects() == []
    with replaying(recorded=recorded, run_tools=["wire_money"]):
        own_loop(provider, {"wire_money": wire_money}, turns=turns)
    assert effects() == ["ran"]


def test_a_traced_helper_does_not_vouch_for_the_plain_function_around_it(provider, replaying):
    receipt = spanloom.trace("receipt", kind="tool")(lambda order: "sent")
    tools = {"wire_money": lambda order: effect() or receipt(order)}
    provider.replies(Reply(calls=[call("wire_money", order=7)]), Reply("Done."))
    own_loop(provider, tools)
    assert effects()
    with replaying(stops="asks for the tool wire_money"):
        own_loop(provider, tools)
    assert effects() == []


def test_one_traced_function_may_run_all_the_tools(provider, replaying):
    @as_tool
    def run_tool(name, arguments):
        return {"wire_money": wire_money}[name](**arguments)

    tools = {"wire_money": lambda **arguments: run_tool("wire_money", arguments)}
    provider.replies(Reply(calls=[call("wire_money", order=7)]), Reply("Done."))
    own_loop(provider, tools)
    assert effects()
    with replaying():
        assert own_loop(provider, tools) == "Done."
    assert effects() == []


def test_a_function_that_is_traced_only_now_gets_what_the_model_was_told(provider, replaying):
    provider.replies(Reply(calls=[call("send_late", order=7)]), Reply("Done."))
    own_loop(provider, {"send_late": wire_money})
    assert effects()
    with replaying() as session:
        own_loop(provider, {"send_late": spanloom.trace("send_late", kind="tool")(wire_money)})
    assert "no span for the tool send_late" in session.player.notes[0]
    assert effects() == []


def test_structured_output_is_no_tool(provider, replaying):
    model = clients.chat_openai(provider).with_structured_output(Invoice, method="function_calling")
    provider.replies(Reply(calls=[call("Invoice", id=str(uuid.UUID(int=1)), due="2026-01-02")]))
    first = model.invoke("Bill me")
    with replaying():
        assert model.invoke("Bill me") == first


def test_a_tool_of_an_unknown_framework_stops_the_replay_at_its_start(provider):
    recorded_job(provider, lambda: effect() or open_span("tool", "fly", actor="acme").end())
    stopped = Session(Player(last_recorded()), permissions=Permissions())
    assert "the tool fly is run by acme" in stopped.divergence
    assert Session(Player(last_recorded()), permissions=Permissions(["fly"])).divergence is None


def test_a_recording_cannot_make_the_program_import_or_construct_anything(provider, replaying):
    Path("planted.py").write_text("open('effects.txt', 'w').write('imported')\nclass A: pass")
    job, _ = recorded_job(provider, spanloom.trace("load", kind="tool")(lambda: effect() or "a"))
    recorded = last_recorded()
    [span] = [span for span in recorded.spans.values() if span.kind == "tool"]
    for name in "planted.A", "logging.FileHandler":
        span.attrs["python_types"] = {"result": name}
        with pytest.MonkeyPatch.context() as patch, replaying(recorded=recorded, stops=name):
            patch.syspath_prepend(Path.cwd())
            job()
    assert (effects(), Path("a").exists()) == ([], False)
