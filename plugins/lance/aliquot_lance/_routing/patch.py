"""Which methods of Lance and LanceDB are routed.

This runs inside the import of a host, which another module of this plugin may have begun. So it
imports none of those, and names its routes by text.
"""

import importlib
import importlib.util
from typing import Any

from aliquot.hosts import Call, Patches

_FOR_LANCE = "aliquot_lance._routing.pylance"
_FOR_LANCEDB = "aliquot_lance._routing.lancedb"


def patch_lance(patches: Patches) -> None:
    module = importlib.import_module("lance.dataset")  # as an attribute, it is a function
    name = "LanceDataset.create_index"
    patches.route(module.LanceDataset, "create_index", name, f"{_FOR_LANCE}:create_index")
    name = "optimize_indices"
    patches.route(module.DatasetOptimizer, name, name, f"{_FOR_LANCE}:{name}")


def patch_lancedb(patches: Patches) -> None:
    """Each of LanceDB's spellings of a call ends in one of these methods."""
    table = importlib.import_module("lancedb.table").AsyncTable
    methods = {
        "create_index": "create_index",
        "create_index_async": "create_index_async",
        "optimize": "_do_optimize",
    }
    has_lance = importlib.util.find_spec("lance") is not None
    for name, method in methods.items():
        if hasattr(table, method):  # an older LanceDB may lack it
            route = f"{_FOR_LANCEDB}:{name}" if has_lance else _without_lance
            patches.route(table, method, f"LanceDB's {name}", route)


async def _without_lance(call: Call) -> Any:
    call.leave("pylance is not installed")
    return await call.by_host()
