"""The viewer, for a server to serve. The shape of its data is private to the two."""

from spanloom._viewer.diff_view import diff_view
from spanloom._viewer.page import served_page
from spanloom._viewer.screens.views import screen_view
from spanloom._viewer.story_view import story_view

__all__ = ["diff_view", "screen_view", "served_page", "story_view"]
