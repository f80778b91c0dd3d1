"""Masking: what must not be stored is removed before any sink sees it."""
