"""Lance vector indexes, trained by aliquot. What it writes is an ordinary Lance index."""

import sys

from aliquot._lazy import lazy_exports

_INSTALL = "pip install pylance"

# The names are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__, "lance", _INSTALL)

# Pickles of the first release look for `Sampler` in this module.
sys.modules[f"{__name__}._loader"] = sys.modules[__name__]
