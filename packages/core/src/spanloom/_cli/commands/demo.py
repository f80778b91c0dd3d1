"""`spanloom demo`"""

from typing import Annotated

import typer

from spanloom._calls.prices.overrides import ModelPrice, register_price
from spanloom._cli import options
from spanloom._cli.data_formats import print_json
from spanloom._cli.run_text import print_run
from spanloom._cli.terminal import print_line
from spanloom._flush import flush
from spanloom._plugins import adapters
from spanloom._queries.lookup import get_run
from spanloom._record.autolog import autolog
from spanloom._schema.errors import SettingError, StoreError
from spanloom._settings import settings

PROJECT = "spanloom-demo"
MODEL = "scripted-demo"
_FLUSH_SECONDS = 60


def demo(
    adapter: Annotated[
        str | None, typer.Argument(metavar="ADAPTER", help="By default, all that are installed.")
    ] = None,
    uri: options.UriOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run a real agent on a scripted model, offline and with no key, and show its tree."""
    demos = {name: each.demo for name, each in adapters.installed().items() if each.demo}
    if not demos or adapter not in (None, *demos):
        missing = f"the adapter {adapter} has no demo" if adapter else "no adapter is installed"
        raise SettingError(f"{missing}; demos found: {', '.join(demos) or 'none'}")
    if settings.is_disabled():
        raise SettingError("SPANLOOM_DISABLED is set, so a demo would record nothing; unset it")
    if uri is not None:
        settings.set_tracking_uri(uri)
    settings.set_project(PROJECT)
    register_price(MODEL, ModelPrice(input_per_1m=1.25, output_per_1m=10))
    autolog()
    runs = []
    for name in [adapter] if adapter else demos:
        demos[name]()
        if not flush(_FLUSH_SECONDS):
            raise StoreError("the demo's run could not be stored; choose another place with --uri")
        runs.append(get_run("last"))
        if not as_json:
            print_line(
                f"Demo of {name}: the model is scripted, and its tokens and rates are made up.",
                "bold",
            )
            print()
            print_run(runs[-1])
            print()
    if as_json:
        print_json(runs)
    else:
        print_line(
            f"Stored in the project {PROJECT}. Try `spanloom runs` and `spanloom cost --by node`."
        )
