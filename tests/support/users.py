"""Two users whose work is under way at once, and what must follow each one's work."""

import contextlib
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import spanloom
from spanloom._record import context
from support.provider import clients
from support.runs import all_runs, assert_billed, spans, stored_bytes

USERS = ("ann", "bob")
FOLLOWERS = ("run", "budget", "budget alone", "anonymizer", "content switch", "untraced")

_allows_content = contextvars.ContextVar("a framework's switch", default=True)


def at_once(serve):
    with ThreadPoolExecutor(len(USERS)) as pool:
        return list(pool.map(serve, USERS))


def say(provider, text):
    messages = [{"role": "user", "content": text}]
    clients.plain_openai(provider).chat.completions.create(model="gpt-5", messages=messages)


@contextlib.contextmanager
def _content_switched_off():
    token = _allows_content.set(False)
    try:
        yield
    finally:
        _allows_content.reset(token)


def _hide_secrets(value):
    return json.loads(json.dumps(value).replace("secret", "[hidden]"))


class Visit:
    """Ann's block has the `follower`, which must reach her work and must not reach Bob's."""

    def __init__(self, provider, follower, monkeypatch):
        self.provider, self.follower = provider, follower
        self.both = threading.Barrier(len(USERS), timeout=30)
        self.refused = []
        monkeypatch.setitem(context.content_switches, _allows_content, _allows_content.get)

    @contextlib.contextmanager
    def block(self, user):
        follower = self.follower if user == "ann" else "run"
        anonymizer = _hide_secrets if follower == "anonymizer" else None
        with contextlib.ExitStack() as stack:
            if follower != "budget alone":
                stack.enter_context(spanloom.start_run("chat", user_id=user, anonymizer=anonymizer))
                stack.enter_context(spanloom.span("step"))
            if follower.startswith("budget"):
                stack.enter_context(spanloom.budget(calls=1))
            elif follower == "untraced":
                stack.enter_context(spanloom.untraced())
            elif follower == "content switch":
                stack.enter_context(_content_switched_off())
            yield

    def work(self, user):
        self.both.wait()
        self.call(user)
        self.call(user)

    def call(self, user):
        try:
            say(self.provider, f"The secret of {user}")
        except spanloom.BudgetExceeded:
            self.refused.append(user)

    def check(self):
        runs = all_runs()
        by_user = {run.user_id: run for run in runs}
        assert self.refused == (["ann"] if self.follower.startswith("budget") else [])
        self._check_run(by_user["bob"], calls=2, stranger="ann")
        assert repr(by_user["bob"].spans).count("secret of bob") >= 2
        if self.follower == "budget alone":
            assert [run.user_id for run in runs].count(None) == 2
        else:
            assert len(runs) == 2
            calls = 0 if self.follower == "untraced" else 2
            self._check_run(by_user["ann"], calls, stranger="bob")
        is_private = self.follower in ("anonymizer", "content switch", "untraced")
        assert (b"secret of ann" in stored_bytes()) is not is_private
        if self.follower != "untraced" and not self.refused:
            assert_billed(self.provider, *runs)

    def _check_run(self, run, calls, stranger):
        [step] = spans(run, name="step")
        assert [each.parent_id for each in spans(run, "model")] == [step.id] * calls
        assert f"of {stranger}" not in repr(run.spans)
        assert run.status == "ok"
