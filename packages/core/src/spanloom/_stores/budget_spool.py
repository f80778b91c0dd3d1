"""Reports on shared budgets that could not be sent before exit, kept on disk for the next start."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from spanloom._safety.forks import random_id
from spanloom._safety.guard import warn_of_loss
from spanloom._schema.budgets import MOST_REPORTS, BudgetReport, BudgetStore
from spanloom._stores.files import create_private, state_folder


class BudgetSpool:
    """A folder with a file for each process. Reports are totals, so several may send one file.

    `place` tells the store from all others, and on a server the API key too.
    """

    def __init__(self, place: str) -> None:
        name = hashlib.sha256(ascii(place).encode()).hexdigest()[:16]
        self.folder = state_folder() / f"budgets-{name}"

    def add(self, reports: Sequence[BudgetReport]) -> None:
        """Keep some reports. Raises OSError if the folder cannot take them."""
        draft = self.folder / random_id()
        create_private(draft)
        try:
            draft.write_bytes(msgspec.json.encode(reports))
            draft.rename(f"{draft}.json")
        finally:
            draft.unlink(missing_ok=True)

    def send_to(self, store: BudgetStore) -> None:
        """Send all that waits. If the store fails, it goes on waiting."""
        files = []
        # The state folder may be another user's, which must not keep calls from being granted.
        with contextlib.suppress(OSError):
            files = list(self.folder.glob("*.json"))
        reports = [report for path in files for report in _reports_in(path)]
        for start in range(0, len(reports), MOST_REPORTS):
            store.spend(reports[start : start + MOST_REPORTS])
        for path in files:
            with contextlib.suppress(OSError):
                path.unlink()


def _reports_in(path: Path) -> list[BudgetReport]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[BudgetReport])
    except FileNotFoundError:
        # Another process has sent it meanwhile.
        return []
    except (OSError, msgspec.DecodeError) as error:
        warn_of_loss(f"a shared budget lacks an earlier process's calls, in {path}: {error}")
        return []
