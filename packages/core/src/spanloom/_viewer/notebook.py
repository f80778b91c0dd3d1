"""A run as the output of a notebook's cell."""

import html

from spanloom._schema.run import Run
from spanloom._viewer.page import render_html


def framed(run: Run) -> str:
    """The sandbox keeps the page away from the notebook, its styles and its kernel."""
    return (
        f'<iframe title="Spanloom run {html.escape(run.id[:8])}" sandbox="allow-scripts" '
        'allow="clipboard-write *" '
        'style="width: 100%; height: 720px; border: 1px solid #8884; border-radius: 8px" '
        f'srcdoc="{html.escape(render_html(run))}"></iframe>'
    )
