"""From the app's threads to the sinks: one queue, one worker, and a channel for each sink."""
