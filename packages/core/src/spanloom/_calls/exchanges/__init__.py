"""Requests and their replies, in the form that a run keeps for a replay."""
