"""Train and validate chest X-ray classifiers on Ray. For research, not for diagnosis."""

import lazy_loader

__version__ = "0.5.0"
# The names in __init__.pyi are imported on first use, so that `--help` need not wait for Ray.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
