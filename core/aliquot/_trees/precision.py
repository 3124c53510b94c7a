"""The unit of a tree's fixed-point pairs, and whether fixed point is precise enough for it."""

import math

import numpy as np

from aliquot._jit.decorators import helper
from aliquot._jit.pointers import local_array
from aliquot._trees.draws import read_pilot
from aliquot._trees.state import Grower

_PILOT_ROWS = 512
_PILOT_VALUES = 2 * _PILOT_ROWS
_FIXED_POINT_BITS = 30  # magnitudes sum to at most 2**30, which leaves an int32 one bit to spare
_MAX_LOST_SHARE = 1 / 32


@helper
def fixed_point_unit(magnitude: float) -> float:
    """Return what 1 stands for in fixed point, for values whose absolute sum is `magnitude`.

    It is a power of two, which keeps whole numbers exact, such as the hessians of squared error.
    """
    exponent = math.ceil(math.log2(max(magnitude, 2.0**-90))) - _FIXED_POINT_BITS
    return math.exp2(float(exponent))


@helper
def fixed_point_loses_rows(grower: Grower, grad_sum: float, hess_sum: float) -> bool:
    """Return whether many rows would round to nothing, though leaves of them could matter.

    They cannot matter while one unit is far below the penalties that every leaf has to overcome.
    """
    penalty = grower.params.reg_lambda + grower.params.min_child_weight
    fraction = min(2.0**-_FIXED_POINT_BITS, 1 / (1024 * grower.matrix.shard.n_all_rows))
    tiny_grad = grad_sum * fraction if grad_sum * fraction > math.sqrt(penalty) / 1024 else 0.0
    tiny_hess = hess_sum * fraction if hess_sum * fraction > penalty / 1024 else 0.0
    if not (tiny_grad or tiny_hess):
        return False
    pilot = local_array(_PILOT_VALUES, np.float32)
    read_pilot(grower, _PILOT_ROWS, pilot)
    n_lost = 0
    for index in range(_PILOT_ROWS):
        n_lost += 0 < pilot[index] < tiny_grad or 0 < pilot[_PILOT_ROWS + index] < tiny_hess
    return n_lost > _MAX_LOST_SHARE * _PILOT_ROWS
