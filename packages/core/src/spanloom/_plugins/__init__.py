"""Plug-ins: finding them, and what they offer. None of this is on the path of an event."""
