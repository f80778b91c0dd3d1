"""One small reader for each kind of sender. It rewrites a span in the GenAI conventions."""
