"""`spanloom replay`, for one run and for many."""
