"""The job behind `spanloom ui --keep` and `--keep-content`."""

from collections.abc import Callable
from typing import Annotated

from typer import Option

from spanloom import Store
from spanloom.stores import Retention


def start_retention(
    store: Store,
    *,
    keep: Annotated[
        str | None, Option(metavar="AGE", help="Delete runs at this age, such as 365d.")
    ] = None,
    keep_content: Annotated[
        str | None,
        Option(metavar="AGE", help="Remove prompts and other content at this age, such as 30d."),
    ] = None,
) -> Callable[[str | None], None] | None:
    """Return the step that the server is to repeat, or None if everything is kept."""
    if keep is None and keep_content is None:
        return None
    retention = Retention(store, keep, keep_content)
    return lambda address: retention.step()
