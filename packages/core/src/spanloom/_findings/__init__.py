"""Rules that point out what a run wasted. Each is a pure function of the run."""
