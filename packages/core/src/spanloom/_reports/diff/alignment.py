"""Line up two runs: join each with the runs that resume it, and merge the two trees."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec import structs

from spanloom._reports.likeness import Likeness
from spanloom._reports.pauses import Pauses, pauses
from spanloom._reports.previews import messages_in
from spanloom._reports.stories import Story, stories
from spanloom._runs.dialogue import as_text
from spanloom._runs.totals import totals
from spanloom._runs.tree import Tree
from spanloom._schema.attrs import Attr
from spanloom._schema.run import Run
from spanloom._schema.span import Span

_MOST_COMPARISONS = 10_000


class Pair(NamedTuple):
    """The same step in both runs, or a step of one alone."""

    old: Span | None
    new: Span | None
    depth: int
    moved: bool = False

    @property
    def span(self) -> Span:
        span = self.new or self.old
        assert span is not None
        return span


def sides(old: Run, new: Run, related: Sequence[Run]) -> tuple[Story, Story]:
    """Find the story of each run. Two runs of one story stand for it as far as each had come."""
    story_of = {run.id: story for story in stories([*related, old, new]) for run in story}
    is_one_story = story_of[old.id] is story_of[new.id]

    def side(given: Run) -> Story:
        story = story_of[given.id]
        if is_one_story:
            story = [run for run in story if run.started_at <= given.started_at]
        # An export and a store may hold two copies of one run.
        return [given if run.id == given.id else run for run in story]

    return side(old), side(new)


def joined(story: Story, run_id: str) -> Run:
    """Make one run of a story: all steps under the first root, without the waits between runs."""
    first = story[0]
    last = story[-1]
    is_complete = not first.resumes and all(run.cost_complete for run in story)
    if len(story) == 1:
        return structs.replace(first, cost_complete=is_complete)

    asked = pauses(story)
    spans = first.spans[1:]
    elapsed = first.duration_ms or 0
    for run in story[1:]:
        shift = first.started_at + timedelta(milliseconds=elapsed) - run.started_at
        spans += _as_steps(run, first.spans[0], shift, asked)
        elapsed += run.duration_ms or 0
    lasted = None if last.duration_ms is None else elapsed
    total = totals(spans)
    end = last.spans[0]
    root = structs.replace(
        first.spans[0], status=end.status, output=end.output, error=end.error, duration_ms=lasted
    )
    return structs.replace(
        last,
        id=run_id,
        name=first.name,
        resumes=first.resumes,
        started_at=first.started_at,
        duration_ms=lasted,
        span_count=sum(run.span_count for run in story),
        usage=total.usage,
        cost_usd=total.cost_usd,
        cost_complete=is_complete,
        price_sources=sorted({source for run in story for source in run.price_sources}),
        error_count=sum(run.error_count for run in story),
        question=first.question,
        spans=[root, *spans],
    )


def _as_steps(run: Run, root: Span, shift: timedelta, asked: Pauses) -> Iterator[Span]:
    """Move a resuming run's spans under `root`. Its own root becomes a step with the replies."""
    own_root = run.spans[0]
    yield structs.replace(
        own_root,
        parent_id=root.id,
        kind="chain",
        name="resume",
        status="ok",
        started_at=own_root.started_at + shift,
        duration_ms=0,
        input="\n".join(_replies_in(run, asked)) or None,
        output=None,
        error=None,
    )
    for span in run.spans[1:]:
        parent_id = root.id if span.parent_id == own_root.id else span.parent_id
        yield structs.replace(span, parent_id=parent_id, started_at=span.started_at + shift)


def _replies_in(run: Run, asked: Pauses) -> list[str]:
    """List the replies that a run brought, in an order that parallel questions do not change."""
    ids = {span.id for span in run.spans}
    unpaired = [each.reply for each in asked.unpaired if each.reply and each.span.id in ids]
    paired = []
    for pause in asked.asked:
        resume = pause.resume
        if resume and resume.span.id in ids and resume.reply is not None:
            paired.append((pause.asks or "", resume.reply))
    return unpaired + [f"{asks} → {reply}" for asks, reply in sorted(paired, key=str)]


def align(old: Tree, new: Tree, likeness: Likeness) -> list[Pair]:
    """Pair up the steps of two trees, depth first. The roots pair up whatever they are called."""
    pairs = []
    stack = [Pair(_top(old, new), _top(new, old), 0)]
    while stack:
        pair = stack.pop()
        pairs.append(pair)
        olds = old.children(pair.old) if pair.old else []
        news = new.children(pair.new) if pair.new else []
        stack += reversed(_merged(olds, news, _match(olds, news, likeness), pair.depth + 1))
    return pairs


def _top(tree: Tree, other: Tree) -> Span:
    """Skip a block around the work, such as that of `spanloom record`, if the other has none."""
    inside = tree.children(tree.root)
    is_block = tree.root.kind == "run" and other.root.kind != "run"
    if is_block and [span.kind for span in inside] == [other.root.kind]:
        return inside[0]
    return tree.root


def _role(span: Span) -> Hashable:
    return span.kind, None if span.kind == "model" else span.name


def _match(olds: list[Span], news: list[Span], likeness: Likeness) -> dict[str, Span]:
    """Find the old span for each new one, by its id. Content decides, so that order need not."""
    matched: dict[str, Span] = {}
    groups: defaultdict[Hashable, tuple[list[Span], list[Span]]] = defaultdict(lambda: ([], []))
    for old in olds:
        groups[_role(old)][0].append(old)
    for new in news:
        groups[_role(new)][1].append(new)
    for left, right in groups.values():
        left, right = _by_input(left, right, matched, likeness)
        if 1 < len(left) * len(right) <= _MOST_COMPARISONS:
            _by_words(left, right, matched)
        else:
            matched |= {new.id: old for old, new in zip(left, right, strict=False)}
    # An agent that is alone in its place is the same one under a new name.
    if not matched and [span.kind for span in olds + news] in (["agent"] * 2, ["chain"] * 2):
        matched |= {new.id: old for old, new in zip(olds, news, strict=False)}
    return matched


def _by_input(
    olds: list[Span], news: list[Span], matched: dict[str, Span], likeness: Likeness
) -> tuple[list[Span], list[Span]]:
    """Add the spans whose input is the same to `matched`, and return those that are left."""
    waiting: defaultdict[Hashable, deque[Span]] = defaultdict(deque)
    for old in olds:
        waiting[likeness.of(old.input)].append(old)
    for new in news:
        alike = waiting[likeness.of(new.input)]
        if alike:
            matched[new.id] = alike.popleft()
    left = {old.id for alike in waiting.values() for old in alike}
    return [old for old in olds if old.id in left], [new for new in news if new.id not in matched]


def _words(span: Span) -> set[str]:
    """Collect the words at the end of a span's input, without the ids of calls."""
    text = as_text(messages_in(span.input)[-3:] or span.input)
    return set(re.findall(r"\w+", re.sub(r'"id":"[^"]*"', "", text[-4000:])))


def _by_words(olds: list[Span], news: list[Span], matched: dict[str, Span]) -> None:
    """Add pairs to `matched`: first those with the most words in common, then the nearest."""
    new_words = list(map(_words, news))
    scored = []
    for i, one in enumerate(map(_words, olds)):
        for j, other in enumerate(new_words):
            in_common = len(one & other) / (len(one | other) or 1)
            scored.append((-in_common, abs(i - j), i, j))
    taken: set[int] = set()
    for _, _, i, j in sorted(scored):
        if i not in taken and news[j].id not in matched:
            taken.add(i)
            matched[news[j].id] = olds[i]


def _merged(olds: list[Span], news: list[Span], matched: dict[str, Span], depth: int) -> list[Pair]:
    """List siblings in the new order. One that is gone stands after the one it used to follow."""
    kept = {old.id for old in matched.values()}
    gone_after: defaultdict[str | None, list[Pair]] = defaultdict(list)
    before = None
    for span in olds:
        if span.id in kept:
            before = span.id
        else:
            gone_after[before].append(Pair(span, None, depth))
    pairs = gone_after[None]
    furthest = (0, 0)
    for new in news:
        old = matched.get(new.id)
        if old is None:
            pairs.append(Pair(None, new, depth))
            continue
        # Only a graph's steps tell a real change of order from parallel work.
        was = _step(old)
        now = _step(new)
        pairs.append(Pair(old, new, depth, moved=0 < was < furthest[0] and now > furthest[1]))
        pairs += gone_after[old.id]
        if was > furthest[0]:
            furthest = (was, now)
    return pairs


def _step(span: Span) -> int:
    step = span.attrs.get(Attr.STEP)
    return step if span.kind == "node" and isinstance(step, int) else 0
