"""Patching the methods of Lance and LanceDB that aliquot takes over.

This runs inside the import of a host, which another module of this plugin may have started. So it
imports no other module of the plugin, and names its routes by text.
"""

import importlib
import importlib.util
from typing import Any

from aliquot.hosts import Call, Patches

_LANCE_ROUTES = "aliquot_lance._routing.pylance"
_LANCEDB_ROUTES = "aliquot_lance._routing.lancedb"

# The name of each of LanceDB's calls, and the method of `AsyncTable` that all its spellings reach.
_LANCEDB_METHODS = {
    "create_index": "create_index",
    "create_index_async": "create_index_async",
    "optimize": "_do_optimize",
}


def patch_lance(patches: Patches) -> None:
    """Route pylance's `create_index` and `optimize_indices`."""
    # The attribute `lance.dataset` is a function, which hides the module of that name.
    module = importlib.import_module("lance.dataset")
    patches.route(
        module.LanceDataset,
        "create_index",
        name="LanceDataset.create_index",
        route=f"{_LANCE_ROUTES}:create_index",
    )
    patches.route(
        module.DatasetOptimizer,
        "optimize_indices",
        name="optimize_indices",
        route=f"{_LANCE_ROUTES}:optimize_indices",
    )


def patch_lancedb(patches: Patches) -> None:
    """Route LanceDB's `create_index`, `create_index_async` and `optimize`."""
    table_class = importlib.import_module("lancedb.table").AsyncTable
    has_lance = importlib.util.find_spec("lance") is not None
    for name, method in _LANCEDB_METHODS.items():
        if hasattr(table_class, method):  # An older LanceDB may lack it.
            route = f"{_LANCEDB_ROUTES}:{name}" if has_lance else _without_lance
            patches.route(table_class, method, f"LanceDB's {name}", route)


async def _without_lance(call: Call) -> Any:
    """Leave a call to LanceDB, since aliquot reads tables through pylance."""
    call.leave("pylance is not installed")
    return await call.by_host()
