"""Splitting row indices by key."""

from itertools import pairwise

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._registry import Registry
from aliquot.backends import Array, Backend

_MOST_PARTS = 2**24


def partition(
    indices: Array,
    keys: Array,
    n_parts: int,
    *,
    device: str | Backend = "auto",
    registry: Registry | None = None,
) -> list[Array]:
    """Return `n_parts` int64 arrays: part `k` has, in their order, the indices whose key is `k`.

    `keys[i]` belongs to `indices[i]`, and is a bool or an integer in `[0, n_parts)`. The parts are
    views of one new array. There may be up to 2**24 of them.
    """
    n_parts = check_integer("n_parts", n_parts, 1, _MOST_PARTS)
    backend = (registry or Registry.default()).backend(device, indices)
    with backend.active():
        # The keys are copied, so that what is checked and counted is what is moved by.
        given = _checked(
            backend, backend.to_device(indices), backend.to_device(keys).copy(), n_parts
        )
        moved, edges = backend.partition(*given, n_parts)
    return [moved[low:high] for low, high in pairwise(backend.to_host(edges).tolist())]


def _checked(backend: Backend, indices: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
    xp = backend.xp
    if indices.ndim != 1 or keys.shape != indices.shape:
        raise InvalidValueError(
            f"there must be one key for each index, not shapes {keys.shape} and {indices.shape}"
        )
    for name, values, kinds in ("indices", indices, "iu"), ("keys", keys, "iub"):
        if len(values) and values.dtype.kind not in kinds:
            raise InvalidTypeError(f"{name} must be integers, not {values.dtype}")
    if len(keys) and not 0 <= int(keys.min()) <= int(keys.max()) < n_parts:
        at = int(xp.flatnonzero((keys < 0) | (keys >= n_parts))[0])
        raise InvalidValueError(f"keys[{at}] is {int(keys[at])}, outside [0, {n_parts})")
    if indices.dtype == xp.uint64 and len(indices) and int(indices.max()) >= 2**63:
        raise InvalidValueError(f"the index {int(indices.max())} does not fit in int64")
    return indices.astype(xp.int64, copy=False), keys.astype(xp.int32, copy=False)
