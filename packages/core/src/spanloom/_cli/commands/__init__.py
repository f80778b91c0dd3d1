"""The table of commands. A new one is a function in this folder, and a row here."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple


class BuiltIn(NamedTuple):
    """A command of the core. Its module is loaded only when it is needed."""

    function: str
    """As "module:name", within this folder."""
    summary: str
    context_settings: dict[str, Any] | None = None

    def load(self) -> Callable[..., None]:
        module, name = self.function.split(":")
        found: Callable[..., None] = getattr(importlib.import_module(f".{module}", __name__), name)
        return found


class FromPackage(NamedTuple):
    """A command that another package of ours adds. It is listed also where that is missing."""

    package: str
    summary: str


GROUPS: dict[str, dict[str, BuiltIn | FromPackage]] = {
    "Start": {
        "demo": BuiltIn(
            "demo:demo", "Run a real agent on a scripted model, offline and with no key."
        ),
        "record": BuiltIn(
            "record:record",
            "Run a program, unedited, and record its work as one run.",
            # What follows the command's name is the command's own, also without "--".
            {"allow_interspersed_args": False},
        ),
        "doctor": BuiltIn(
            "doctor:doctor", "Check the set-up, and say why nothing would be recorded."
        ),
    },
    "Read": {
        "runs": BuiltIn("lists:runs", "List runs, newest first."),
        "show": BuiltIn("show:show", "Show a run as a tree, or a session as a conversation."),
        "view": BuiltIn("view:view", "Write runs as one HTML page that works offline."),
        "ui": FromPackage("spanloom-server", "Serve the live viewer, and take runs over HTTP."),
        "spans": BuiltIn("lists:spans", "List spans across runs, newest first."),
        "events": BuiltIn("show:events", "Show a run as a flat timeline."),
        "summary": FromPackage(
            "spanloom-langgraph-cost", "Show a graph's steps, and totals by node."
        ),
        "mcp": FromPackage("spanloom-mcp", "Let a coding agent read the runs, over MCP."),
    },
    "Judge": {
        "diff": BuiltIn(
            "diff:diff", "Show where two runs differ, and what that did to cost and time."
        ),
        "check": BuiltIn("check:check", "Hold runs against limits, and exit with 1 if one fails."),
        "score": BuiltIn(
            "score:score",
            "Say how good a run was.",
            # A negative number looks like an option.
            {"ignore_unknown_options": True},
        ),
        "cases": FromPackage("spanloom-evals", "Turn runs into the cases of an experiment."),
        "eval": FromPackage("spanloom-evals", "Run a task on each case, and score its answers."),
        "judge": FromPackage("spanloom-evals", "Score stored runs that lack a score."),
        "compare": FromPackage(
            "spanloom-evals", "Say whether an experiment is better or worse than another."
        ),
        "replay": FromPackage(
            "spanloom-replay", "Run a program again, answering from a recorded run."
        ),
    },
    "Costs": {
        "cost": BuiltIn("cost:cost", "Add up model calls by model, user, agent, day and more."),
        "budgets": BuiltIn("budgets:budgets", "List each shared budget's spending and limit."),
        "prices": BuiltIn(
            "prices:prices", "Show the rates in force, in dollars per million tokens."
        ),
        "reprice": BuiltIn(
            "prices:reprice", "Price stored calls again, at the rates now in force."
        ),
        "alerts": FromPackage(
            "spanloom-alerts", "Check the alerts' rules once, and send what is new."
        ),
        "reconcile": FromPackage(
            "spanloom-reconcile", "Check a provider's bill against the recorded calls."
        ),
    },
    "Stores": {
        "export": BuiltIn("transfer:export", "Copy runs, whole, to a file or another store."),
        "import": BuiltIn("transfer:import_", "Add the runs of a file to the store."),
        "scrub": BuiltIn(
            "erasure:scrub", "Remove a text from every run, and from the store's bytes."
        ),
        "delete": BuiltIn("erasure:delete", "Delete runs, and the text that no other run uses."),
        "prune": BuiltIn("erasure:prune", "Delete old runs. Those still running stay."),
        "keys": FromPackage("spanloom-server", "Create, list and revoke the server's API keys."),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
BUILT_IN = {name: command for name, command in COMMANDS.items() if isinstance(command, BuiltIn)}
