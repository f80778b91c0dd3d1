"""The price of a model call, from the provider's own usage figures."""
