"""Measured portions that stand for the whole: fast, repeatable samples on any device."""

import lazy_loader

# The names are listed in `__init__.pyi`. A short program pays only for the parts that it uses.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
