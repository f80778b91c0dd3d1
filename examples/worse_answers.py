"""Fill a store with two weeks of a made-up support agent. After Tuesday's release, it got worse.

    python examples/worse_answers.py support.db
    spanloom ui --uri support.db

Find the release, a bad run, and the experiment that has the fix. It needs spanloom-evals. No model
is called: the runs are written with the functions that an adapter uses.
"""

import argparse
import random
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import spanloom
from spanloom.adapter import OpenSpan, open_span
from spanloom_evals import Case, case_from_run, contains, evaluate


class Agent(NamedTuple):
    model: str
    prompt: str


class Topic(NamedTuple):
    question: str
    tool: str
    found: str
    answer: str
    expected: str
    """What a right answer holds."""
    guess: str | None = None
    """What the model says if nothing tells it to read the policy."""


CAREFUL = Agent(
    "gpt-5-mini",
    "You answer the customers of Kettle & Co. Be friendly, and greet them first. "
    "Before you state a rule of the shop, read it with read_policy. Never guess.",
)
BRIEF = Agent("gpt-5-mini", "You answer the customers of Kettle & Co. Be brief.")
LARGER = BRIEF._replace(model="gpt-5")
FIXED = BRIEF._replace(prompt=f"{BRIEF.prompt} Before you state a rule, use read_policy.")

TOPICS = [
    Topic(
        question="Where is order {}?",
        tool="track_parcel",
        found="Left the depot. Due on Friday.",
        answer="It has left the depot, and arrives on Friday.",
        expected="Friday",
    ),
    Topic(
        question="Can I still change order {}?",
        tool="find_order",
        found="Paid. Not packed.",
        answer="Yes, it is not packed yet.",
        expected="not packed",
    ),
    Topic(
        question="How long do I have to send back order {}?",
        tool="read_policy",
        found="Returns: within 60 days of delivery.",
        answer="You can send it back within 60 days of delivery.",
        expected="60 days",
        guess="You can send it back within 14 days of delivery.",
    ),
    Topic(
        question="Who pays the postage if I return order {}?",
        tool="read_policy",
        found="Returns: free, with the label in the box.",
        answer="Returns are free. Use the label in the box.",
        expected="free",
        guess="The postage for a return is paid by the customer.",
    ),
]
# The policy is silent on this, and here the guess happens to be right.
GIFT_CARD = Topic(
    question="Can I pay for order {} with a gift card?",
    tool="read_policy",
    found="Nothing found.",
    answer="I am sorry, I could not find that out.",
    expected="Yes",
    guess="Yes, enter its code at the checkout.",
)
COMPLAINTS = [None, None, "That is not what your website says", "Wrong, I had to phone you"]
SECONDS_A_CALL = {"gpt-5-mini": 0.3, "gpt-5": 0.7}
RUNS_A_DAY = 40
chance = random.Random(7)


def said(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def work(agent: Agent, question: str, root: OpenSpan | None, at: datetime) -> tuple[str, datetime]:
    """Record the steps of an answer that begins `at`. Returns the answer, and when it ends."""
    [topic] = [each for each in (*TOPICS, GIFT_CARD) if each.question[:12] == question[:12]]
    messages = [said("system", agent.prompt), said("user", question)]

    def step(kind: str, name: str, given: Any, seconds: float, **ending: Any) -> None:
        nonlocal at
        ms = round(seconds * 1000 * chance.uniform(0.7, 1.4))
        open_span(kind, name, parent=root, input=given, started_at=at).end(duration_ms=ms, **ending)
        at += timedelta(milliseconds=ms + 1)

    def think(reply: str) -> str:
        usage = spanloom.Usage(600 + len(str(messages)), 40 + len(reply))
        ending = {"model": agent.model, "usage": usage, "output": [said("assistant", reply)]}
        step("model", agent.model, messages[:], SECONDS_A_CALL[agent.model], **ending)
        messages.append(said("assistant", reply))
        return reply

    if topic.guess and "read_policy" not in agent.prompt:
        return think(topic.guess), at
    think(f"I will use {topic.tool}.")
    step("tool", topic.tool, {"about": question}, 0.08, output=topic.found)
    messages.append(said("tool", topic.found))
    return think(topic.answer), at


def serve(agent: Agent, at: datetime, order: int) -> tuple[str, Topic, bool | None]:
    """Record one customer's question. Returns its run's id, its topic and the customer's thumb."""
    topic = chance.choice(TOPICS)
    question = topic.question.format(f"A-{order}")
    user = f"customer-{chance.randrange(10, 90)}"
    root = open_span("agent", "support", input=question, started_at=at, user_id=user)
    answer, ended = work(agent, question, root, at)
    root.end(output=answer, duration_ms=(ended - at) / timedelta(milliseconds=1))

    if chance.random() < 0.4:
        return root.run_id, topic, None
    if topic.expected in answer:
        # A few dislike even a right answer.
        thumb = order % 25 != 0
        comment = None
    else:
        thumb = False
        comment = chance.choice(COMPLAINTS)
    spanloom.score(root.run_id, "thumb", thumb, comment)
    return root.run_id, topic, thumb


def fill_production() -> list[Case]:
    """Record the two weeks. Returns a case of each run since Tuesday that a customer disliked."""
    now = datetime.now().astimezone()
    morning = now.replace(hour=10, minute=0, second=0, microsecond=0)
    # At least two days ago, so that customers have had the time to notice.
    tuesday = morning - timedelta(days=2 + (now.weekday() - 3) % 7)
    count = 14 * RUNS_A_DAY
    moments = sorted(now - timedelta(days=chance.uniform(0.01, 13.9)) for _ in range(count))
    disliked = {}
    for number, at in enumerate(moments, 1001):
        is_after = at > tuesday
        spanloom.configure(release="2.4.0" if is_after else "2.3.0")
        run_id, topic, thumb = serve(BRIEF if is_after else CAREFUL, at, number)
        if is_after and thumb is False:
            disliked[run_id] = topic.expected
        if number % RUNS_A_DAY == 0:
            spanloom.flush(60)
    return [case_from_run(spanloom.get_run(id), expected=text) for id, text in disliked.items()]


def task_of(agent: Agent) -> Callable[[str], str]:
    def support(question: str) -> str:
        began = datetime.now().astimezone()
        answer, ended = work(agent, question, None, began)
        # A trial is timed by the real clock.
        time.sleep((ended - began).total_seconds())
        return answer

    return support


def fill() -> None:
    spanloom.set_project("helpdesk")
    cases = fill_production()
    for number, topic in enumerate([*TOPICS[:2], GIFT_CARD], 1):
        cases.append(Case(f"usual-{number}", topic.question.format("A-1000"), topic.expected))
    spanloom.configure(release="dev")
    for name, agent in ("as-released", BRIEF), ("larger-model", LARGER), ("read-policy", FIXED):
        evaluate(task_of(agent), cases, {"correct": contains}, name=name, concurrency=len(cases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", nargs="?", default="support.db", help="by default, support.db")
    uri = parser.parse_args().store
    if spanloom.search_runs("helpdesk", limit=1, uri=uri):
        parser.error(f"{uri} is filled already; name another store")
    spanloom.set_tracking_uri(uri)
    fill()
    print(f"Now run: spanloom ui --uri {uri}")
