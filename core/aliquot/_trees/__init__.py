"""Gradient-boosted trees, grown on the CPU by XGBoost's rules.

Python lays out the memory, and native kernels do the work. The modules that are imported here are
the Python half. The kernels' modules import Numba, so they are named by text, and are imported
only when their machine code is not in the cache.
"""

from aliquot._jit.native import preload_kernels
from aliquot._trees.boosting import ENOUGH_ROWS, Boosting, RowSampling
from aliquot._trees.cuts import MAX_BINS, Cuts, find_cuts
from aliquot._trees.evaluation import Metric, Transform, metric_named
from aliquot._trees.matrix import MAX_ROWS, BinnedMatrix
from aliquot._trees.objectives import OBJECTIVES, Objective, ObjectiveOptions
from aliquot._trees.params import TreeParams
from aliquot._trees.targets import Labels
from aliquot._trees.tree import Forest, Tree
from aliquot._trees.values import Values, densify

__all__ = [
    "ENOUGH_ROWS",
    "MAX_BINS",
    "MAX_ROWS",
    "OBJECTIVES",
    "BinnedMatrix",
    "Boosting",
    "Cuts",
    "Forest",
    "Labels",
    "Metric",
    "Objective",
    "ObjectiveOptions",
    "RowSampling",
    "Transform",
    "Tree",
    "TreeParams",
    "Values",
    "densify",
    "find_cuts",
    "metric_named",
    "preload_kernels",
]
