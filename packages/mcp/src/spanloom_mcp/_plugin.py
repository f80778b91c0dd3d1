"""The entry point."""

from typing import TYPE_CHECKING

from spanloom.hooks import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def spanloom_commands(app: "typer.Typer") -> None:
    from spanloom.cli import UriOption

    @app.command()
    def mcp(uri: UriOption = None) -> None:
        """Let a coding agent read the runs, over MCP."""
        # The SDK is slow to load, and every plug-in's command comes through this hook.
        from spanloom_mcp._server import create_server

        create_server(uri).run()
