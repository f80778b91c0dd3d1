"""The viewer, for the server and spanloom-evals. The shape of its data is private to them."""

from spanloom._cli.commands.view import write_page
from spanloom._viewer.page import comparison_page, served_page
from spanloom._viewer.screens import screen_view
from spanloom._viewer.story import diff_view, story_view

__all__ = ["comparison_page", "diff_view", "screen_view", "served_page", "story_view", "write_page"]
