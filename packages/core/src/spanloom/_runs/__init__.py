"""From a run's events, in any order and with any missing, to the run."""
