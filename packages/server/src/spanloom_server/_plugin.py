"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import Job, hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom_server._commands import keys, ui
    from spanloom_server._jobs import with_job_options

    app.command("ui", short_help=ui.__doc__)(with_job_options(ui))
    app.add_typer(keys, name="keys")


@hookimpl
def spanloom_extensions(adapter: str) -> list[Job]:
    if adapter != "server":
        return []
    from spanloom_server._retention import start_retention

    return [Job(name="retention", seconds=1, start=start_retention)]
