"""Whole applications on the real frameworks. Each scripts the mock provider for itself."""
