"""Model calls: how they are seen, read, priced and billed."""
