"""`spanloom record`"""

from typing import Annotated

import typer

from spanloom._cli import options
from spanloom._launcher.process import exit_like
from spanloom._launcher.recorder import Recording
from spanloom._plugins.registry import extensions
from spanloom._schema.errors import SettingError
from spanloom._settings import settings


def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    proxy: Annotated[
        bool, typer.Option(help="Capture model traffic too, if spanloom-replay is installed.")
    ] = True,
    agent_spans: Annotated[bool, typer.Option(help="Attach the adapters.")] = True,
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="Then refuse further model calls.")
    ] = None,
    project: Annotated[str | None, typer.Option(help="The run's project.")] = None,
    uri: options.UriOption = None,
) -> None:
    """Run a program, unedited, and record its work as one run."""
    taps = extensions("record") if proxy else []
    if max_cost is not None and not taps:
        raise SettingError(
            "--max-cost needs the proxy: install spanloom-replay, and drop --no-proxy"
        )
    settings.set_tracking_uri(uri)
    settings.set_project(project)
    tap = None
    if taps:
        tap = taps[0](options.dollars(max_cost, "--max-cost"))
    exit_like(Recording(command, tap=tap, agent_spans=agent_spans).run())
