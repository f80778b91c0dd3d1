"""From the app's threads to the sinks: a queue and an exporter for each, and a few threads."""
