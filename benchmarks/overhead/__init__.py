"""What a tracer adds to an agent's run, for Spanloom and its peers."""
