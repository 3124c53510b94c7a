"""What the built-in candidate samplers share: checking a request, and answering it in kind."""

import sys
import threading
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_choice, check_integer
from aliquot._locks import hold_over_fork
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.candidates._arrays import ArrayLibrary, checked_ids, namespace_of
from aliquot.candidates._distribution import Distribution
from aliquot.candidates._draw import Draw
from aliquot.candidates._exclusions import Exclusions, RaggedDraw, is_by_row
from aliquot.candidates._protocol import Candidates

_MOST_SAMPLED = 2**30
_MOST_ROWS = 2**27  # a row's number is part of a 63-bit position
_COUNTS = ("unbiased", "tensorflow")
_FLAGS = (bool, np.bool_)


class CandidateSamplerBase(ABC):
    """Draws ids from `[0, range_max)`. Threads may share one, and it can be pickled."""

    def __init__(
        self, range_max: int, seed: int, device: str | Backend, registry: Registry | None
    ) -> None:
        self._range_max, self.seed, self.step = range_max, seed, 0
        self._open(device, registry)

    def _open(self, device: str | Backend, registry: Registry | None) -> None:
        self._registry, self._lock = registry or Registry.default(), threading.RLock()
        self._device = device
        hold_over_fork(self._lock)  # so that a child gets whole weights
        self._fixed = None if device == "auto" else self._registry.backend(device)
        self._backends: dict[object, Backend] = {}
        self._distributions: dict[Backend, Distribution] = {}
        self._default_library = (
            ArrayLibrary(self._fixed.xp, self._fixed) if self._fixed else self._library_of(())
        )

    @property
    def range_max(self) -> int:
        """One more than the greatest id."""
        return self._range_max

    @property
    def seed(self) -> int:
        """Set it to give a copy of a sampler draws of its own."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = check_integer("seed", seed, 0, 2**64 - 1)

    @property
    def step(self) -> int:
        """The step of the next call of `sample` that names none. Set it to resume a run."""
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        self._step = check_integer("step", step, 0, 2**64 - 1)

    def probability(self, ids: Any) -> Any:
        """Return the chance that one draw gives each of `ids`: float64, of the same shape."""
        library = self._library_of(ids)
        backend = self._backend_for(library)
        with backend.active(), self._unchanging():
            checked = self._ids(ids, "ids", backend)
            return library.give(self._distribution(backend).probability(checked))

    def sample(
        self,
        num_sampled: int,
        true_ids: Any = None,
        unique: bool = True,
        avoid: Any = None,
        step: int | None = None,
        *,
        per_row: bool = False,
        counts: str = "unbiased",
    ) -> Candidates:
        """Draw `num_sampled` ids. The same seed and step give the same ids on every device.

        Args:
            true_ids: The right answers, `(rows,)` or `(rows, num_true)`, to be given counts too.
            unique: Draw each id in proportion among those not yet drawn, or else with replacement.
            avoid: Ids that are never drawn. With `per_row` it may be a list for each row, or a
                sparse matrix whose columns are the ids.
            step: By default the sampler's next. Naming one leaves that as it is.
            per_row: Draw a set for each row, without that row's `true_ids`.
            counts: With `"unbiased"`, a sum over the drawn ids weighted by `1 / expected` is on
                average the sum over all that could be drawn. `"tensorflow"` gives that library's
                formula, which differs for unique ids.
        """
        count = check_integer("num_sampled", num_sampled, 0, _MOST_SAMPLED)
        if type(counts) is not str or counts not in _COUNTS:
            counts = check_choice("counts", counts, _COUNTS)
        step = None if step is None else check_integer("step", step, 0, 2**64 - 1)
        if not (isinstance(unique, _FLAGS) and isinstance(per_row, _FLAGS)):
            raise InvalidTypeError(f"unique and per_row are True or False: {unique!r}, {per_row!r}")
        ragged = Exclusions.of(avoid, self._range_max) if per_row and is_by_row(avoid) else None
        if ragged is None and hasattr(avoid, "tocsr"):
            raise InvalidValueError("a sparse avoid has a list for each row; give per_row=True")
        lead = avoid if true_ids is None else true_ids
        library = self._library_of(lead) if hasattr(lead, "__dlpack__") else self._default_library
        backend = self._backend_for(library)
        with backend.active(), self._unchanging():
            true = None if true_ids is None else self._ids(true_ids, "true_ids", backend)
            request = partial(self._request, self._distribution(backend), count, bool(unique))
            draw: Draw | RaggedDraw
            own = _by_row(true, ragged, per_row)
            if ragged is None:
                draw = request(None if avoid is None else self._ids(avoid, "avoid", backend), own)
            else:
                draw = RaggedDraw(backend, request, ragged, own, count)
            if step is None:
                with self._lock:
                    step, self._step = self._step, (self._step + 1) % 2**64
            ids, expected, true_expected = draw.run(self._seed, step, true, counts == "tensorflow")
            drawn = [ids, expected] if per_row else [ids[0], expected[0]]
            found = Candidates(
                *map(library.give, drawn + [true, true_expected] * (true is not None))
            )
        if self._range_max > 2**31 and found.ids.dtype.itemsize < 8:  # as in JAX by default
            raise InvalidTypeError("this range needs ids of 64 bits; turn them on in the library")
        return found

    @abstractmethod
    def _distribution_on(self, backend: Backend) -> Distribution:
        """Return the distribution, with its tables on a device."""

    _request = Draw

    def _unchanging(self) -> AbstractContextManager[Any]:
        """Return the context in which the distribution does not change."""
        return nullcontext()

    def _distribution(self, backend: Backend) -> Distribution:
        if backend not in self._distributions:
            with self._lock:
                self._distributions[backend] = self._distributions.get(
                    backend
                ) or self._distribution_on(backend)
        return self._distributions[backend]

    def _backend_for(self, library: ArrayLibrary) -> Backend:
        return self._fixed or library.backend

    def _library_of(self, given: Any) -> ArrayLibrary:
        namespace = namespace_of(given)
        try:
            place = None if namespace is np else given.__dlpack_device__()
        except (AttributeError, BufferError) as error:
            raise InvalidTypeError(
                "ids must be an array on one device, and so cannot be traced; draw outside jit"
            ) from error
        if place not in self._backends:
            self._backends.setdefault(place, self._registry.backend("auto", given if place else ()))
        return ArrayLibrary(namespace, self._backends[place])

    def _ids(self, given: Any, name: str, backend: Backend) -> Array:
        array = self._library_of(given).take(given, name)
        return checked_ids(backend.to_device(array), name, self._range_max)

    def __getstate__(self) -> dict[str, Any]:
        opened = ("_registry", "_lock", "_fixed", "_backends", "_distributions", "_default_library")
        state = {name: value for name, value in vars(self).items() if name not in opened}
        state["library"] = (
            self._default_library.namespace.__name__
            if self._default_library.backend.xp is np
            else None
        )
        return state | {"_device": self._device if isinstance(self._device, str) else "auto"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        library = sys.modules.get(state.pop("library"))
        vars(self).update(state)
        self._open(self._device, None)
        self._default_library = self._default_library._replace(
            namespace=library or self._default_library.namespace
        )

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<{name} of {self._range_max:,} ids, seed={self._seed}, step={self._step}>"


def _by_row(true: Array | None, ragged: Exclusions | None, per_row: bool) -> Array | None:
    """Check the shape of the true ids, and return those that each row's set leaves out."""
    if true is not None and (true.ndim > 2 or true.shape[1:] == (0,)):
        raise InvalidValueError(f"true_ids must be (rows,) or (rows, num_true), not {true.shape}")
    if not per_row:
        return None
    lengths = {
        *(() if true is None else true.shape[:1]),
        *([len(ragged.edges) - 1] if ragged else ()),
    }
    if len(lengths) != 1 or max(lengths) > _MOST_ROWS or (true is not None and not true.ndim):
        raise InvalidValueError(
            "per_row=True needs true_ids, or a list for each row in avoid, or as many of both; "
            f"there may be up to 2**27 rows, and here are {' and '.join(map(str, lengths)) or 0}"
        )
    return true if true is None or true.ndim == 2 else true[:, None]
