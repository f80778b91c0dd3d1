"""What a screen may ask for, besides the filters."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Name = Literal["project", "release", "user", "tag", "meta", "model", "tool", "score"]
Turn = Annotated[int, Meta(ge=1, le=10**6)]


class Options(Struct, frozen=True):
    order: Literal["last_at", "usd", "runs", "errors"] = "last_at"
    skip: Annotated[int, Meta(ge=0, le=10**6)] = 0
    """How many rows come before the page."""
    first_turn: Turn | None = None
    last_turn: Turn | None = None
    of: Name = "project"
