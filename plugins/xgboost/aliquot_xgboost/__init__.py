"""XGBoost on samples of the rows, and on streamed cuts. Models need no aliquot to load."""

import sys

from aliquot._lazy import lazy_exports

_INSTALL = "pip install xgboost"

# The names are listed in `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__, "xgboost", _INSTALL)

# Pickles of the first release look for `Subsample` in this module.
sys.modules[f"{__name__}._subsample"] = sys.modules[__name__]
