"""What the tools of a test have done, kept in a file so that any process can add to it."""

from pathlib import Path


def effect(text="ran"):
    with Path("effects.txt").open("a") as file:
        file.write(f"{text}\n")


def effects():
    """Return those since the last look."""
    path = Path("effects.txt")
    found = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return found
