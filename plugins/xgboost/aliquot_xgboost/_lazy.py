"""Libraries that are imported at their first use.

They take a third of a second, which is all that a small job on a `DMatrix` takes without them.

`lazy_loader.load` would not do here. It imports the parent of `pyarrow.compute` at once, and it
puts its stand-in into `sys.modules`, where XGBoost and we look to see what a program uses.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["pa", "pc", "sparse"]


class _LazyModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module(self.__name__), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.compute as pc
    from scipy import sparse
else:
    pa = _LazyModule("pyarrow")
    pc = _LazyModule("pyarrow.compute")
    sparse = _LazyModule("scipy.sparse")
