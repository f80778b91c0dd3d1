"""The viewer, for a server to serve. The shape of its data is private to the two."""

from spanloom._viewer.page import served_page
from spanloom._viewer.screens import screen_view
from spanloom._viewer.story import diff_view, story_view

__all__ = ["diff_view", "screen_view", "served_page", "story_view"]
