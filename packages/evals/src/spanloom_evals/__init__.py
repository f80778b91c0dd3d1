"""Is the new prompt better? Experiments, scorers and judges, on ordinary runs and scores."""

import lazy_loader as _lazy_loader

# Every traced app imports this package for its entry point, and must not pay for the rest.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
