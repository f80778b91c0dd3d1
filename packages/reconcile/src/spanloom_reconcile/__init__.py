"""`spanloom reconcile`: set a provider's bill beside the recorded calls, and say why they part."""
