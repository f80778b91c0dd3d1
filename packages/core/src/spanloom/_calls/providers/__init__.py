"""One reader for each provider API. No module here imports a provider's SDK."""
