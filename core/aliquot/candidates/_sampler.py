"""The base class of the built-in candidate samplers.

It checks a request, has a `Draw` carry it out, and answers in the caller's array library. A
subclass supplies only the distribution.
"""

import sys
import threading
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_choice, check_integer
from aliquot._locks import hold_over_fork
from aliquot._pickles import is_versioned, pack_state, unpack_state
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend
from aliquot.candidates._arrays import ArrayLibrary, checked_ids, namespace_of
from aliquot.candidates._distribution import Distribution
from aliquot.candidates._draw import Draw
from aliquot.candidates._exclusions import Exclusions, RaggedDraw, has_list_per_row, read_exclusions
from aliquot.candidates._protocol import Candidates

_MAX_SAMPLED = 2**30
_MAX_ROWS = 2**27  # a row's number is part of a 63-bit position in the random stream
_COUNT_FORMULAS = ("unbiased", "tensorflow")
_BOOLEANS = (bool, np.bool_)

# The names that fields have in the unversioned pickles of the first releases, where they differ.
_UNVERSIONED_NAMES = {
    "range_max": "_range_max",
    "seed": "_seed",
    "step": "_step",
    "device": "_device",
    "probabilities": "_probabilities",
    "alias_entries": "_entries",
}


class CandidateSamplerBase(ABC):
    """Draws ids from `[0, range_max)`. Threads may share a sampler, and it can be pickled."""

    _DRAW_CLASS: ClassVar[type[Draw]] = Draw

    # A pickle holds none of the private attributes. It holds the fields of `_get_fields` instead.
    _PRIVATE_ATTRIBUTES: ClassVar[tuple[str, ...]] = (
        "_range_max",
        "_seed",
        "_step",
        "_registry",
        "_lock",
        "_device",
        "_chosen_backend",
        "_backends",
        "_distributions",
        "_default_library",
    )
    _PICKLED_FIELDS: ClassVar[tuple[str, ...]] = ("range_max", "seed", "step", "device", "library")

    def __init__(
        self, range_max: int, seed: int, device: str | Backend, registry: Registry | None
    ) -> None:
        self._range_max = range_max
        self.seed = seed
        self.step = 0
        self._open(device, registry)

    def _open(self, device: str | Backend, registry: Registry | None) -> None:
        """Set up what belongs to this process, for a sampler that is new or has been unpickled."""
        self._registry = registry or Registry.default()
        self._lock = threading.RLock()
        hold_over_fork(self._lock)  # so that a forked child never sees half of an update
        self._device = device
        self._chosen_backend = None if device == "auto" else self._registry.backend(device)
        self._backends: dict[object, Backend] = {}  # by DLPack device, which is `None` for NumPy
        self._distributions: dict[Backend, Distribution] = {}
        # A call that is given no array answers in the default library.
        if self._chosen_backend is None:
            self._default_library = self._library_of(())
        else:
            self._default_library = ArrayLibrary(self._chosen_backend.xp, self._chosen_backend)

    @property
    def range_max(self) -> int:
        """One more than the greatest id."""
        return self._range_max

    @property
    def seed(self) -> int:
        """The seed of every draw. Set it to give a copy of a sampler draws of its own."""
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
        """Return the probability that one draw gives each of `ids`: float64, of the same shape."""
        library = self._library_of(ids)
        backend = self._backend_for(library)
        with backend.active(), self._hold_weights():
            ids = self._checked_ids(ids, "ids", backend)
            return library.export_array(self._distribution(backend).probability(ids))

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
            step: By default, the sampler's own `step`, which then advances. A step that is given
                here leaves the sampler's as it is.
            per_row: Draw a set for each row, without that row's `true_ids`.
            counts: With `"unbiased"`, a sum over the drawn ids weighted by `1 / expected` is on
                average the sum over all that could be drawn. `"tensorflow"` gives that library's
                formula, which differs for unique ids.
        """
        count = check_integer("num_sampled", num_sampled, 0, _MAX_SAMPLED)
        # A name that is spelt exactly skips `check_choice`, which is slow beside a small draw.
        if type(counts) is not str or counts not in _COUNT_FORMULAS:
            counts = check_choice("counts", counts, _COUNT_FORMULAS)
        if step is not None:
            step = check_integer("step", step, 0, 2**64 - 1)
        if not (isinstance(unique, _BOOLEANS) and isinstance(per_row, _BOOLEANS)):
            raise InvalidTypeError(
                f"unique and per_row must be True or False, not {unique!r} and {per_row!r}"
            )
        exclusions = None
        if per_row and has_list_per_row(avoid):
            exclusions = read_exclusions(avoid, self._range_max)
        elif hasattr(avoid, "tocsr"):
            raise InvalidValueError("a sparse avoid has a list for each row; give per_row=True")

        first_input = avoid if true_ids is None else true_ids
        is_array = hasattr(first_input, "__dlpack__")
        library = self._library_of(first_input) if is_array else self._default_library
        backend = self._backend_for(library)
        with backend.active(), self._hold_weights():
            if true_ids is not None:
                true_ids = self._checked_true_ids(true_ids, backend)
            left_out = _true_ids_by_row(true_ids, exclusions) if per_row else None
            draw = self._prepare_draw(backend, count, bool(unique), avoid, left_out, exclusions)
            if step is None:
                with self._lock:
                    step = self._step
                    self._step = (step + 1) % 2**64
            tensorflow_counts = counts == "tensorflow"
            ids, expected, true_expected = draw.run(self._seed, step, true_ids, tensorflow_counts)
            arrays = [ids, expected] if per_row else [ids[0], expected[0]]
            if true_ids is not None:
                arrays += [true_ids, true_expected]
            candidates = Candidates(*map(library.export_array, arrays))
        if self._range_max > 2**31 and candidates.ids.dtype.itemsize < 8:  # as in JAX by default
            raise InvalidTypeError(
                "this range needs ids of 64 bits; turn on 64-bit integers in the array library"
            )
        return candidates

    def _prepare_draw(
        self,
        backend: Backend,
        count: int,
        unique: bool,
        avoid: Any,
        left_out: Array | None,
        exclusions: Exclusions | None,
    ) -> Draw | RaggedDraw:
        """Return the draw that carries out a request, or raise if too few ids can be drawn.

        `left_out` is `(rows, num_true)` ids that each row's set leaves out. `exclusions`, if there
        are any, have been read from `avoid`.
        """
        distribution = self._distribution(backend)
        if exclusions is not None:
            make_draw = partial(self._DRAW_CLASS, distribution, count, unique)
            return RaggedDraw(backend, make_draw, exclusions, left_out, count)
        if avoid is not None:
            avoid = self._checked_ids(avoid, "avoid", backend)
        return self._DRAW_CLASS(distribution, count, unique, avoid, left_out)

    @abstractmethod
    def _distribution_on(self, backend: Backend) -> Distribution:
        """Return a new distribution of the ids, with its tables on the backend's device."""

    def _hold_weights(self) -> AbstractContextManager[Any]:
        """Return a context in which no other thread changes the distribution."""
        return nullcontext()

    def _distribution(self, backend: Backend) -> Distribution:
        """Return the distribution on the backend's device, which is made at its first use."""
        if backend not in self._distributions:
            with self._lock:
                if backend not in self._distributions:  # another thread may have come first
                    self._distributions[backend] = self._distribution_on(backend)
        return self._distributions[backend]

    def _backend_for(self, library: ArrayLibrary) -> Backend:
        """Return the backend to draw on: the one that `device` chose, or else the input's."""
        return self._chosen_backend or library.backend

    def _library_of(self, argument: Any) -> ArrayLibrary:
        """Return an argument's array library and device. A list or a number counts as NumPy's."""
        namespace = namespace_of(argument)
        try:
            device = None if namespace is np else argument.__dlpack_device__()
        except (AttributeError, BufferError) as error:
            raise InvalidTypeError(
                "ids must be an array on one device, and so cannot be traced; draw outside jit"
            ) from error
        if device not in self._backends:
            backend = self._registry.backend("auto", argument if device else ())
            self._backends.setdefault(device, backend)
        return ArrayLibrary(namespace, self._backends[device])

    def _checked_ids(self, argument: Any, name: str, backend: Backend) -> Array:
        """Return the argument called `name` as int64 ids of this range, on the backend's device."""
        array = self._library_of(argument).import_array(argument, name)
        return checked_ids(backend.to_device(array), name, self._range_max)

    def _checked_true_ids(self, argument: Any, backend: Backend) -> Array:
        true_ids = self._checked_ids(argument, "true_ids", backend)
        if true_ids.ndim > 2 or true_ids.shape[1:] == (0,):
            raise InvalidValueError(
                f"true_ids must be (rows,) or (rows, num_true), not {true_ids.shape}"
            )
        return true_ids

    def _get_fields(self) -> dict[str, Any]:
        """Return the plain values that a pickle holds, under the names in `_PICKLED_FIELDS`."""
        library = self._default_library
        is_on_cpu = library.backend.xp is np
        return {
            "range_max": self._range_max,
            "seed": self._seed,
            "step": self._step,
            "device": self._device if isinstance(self._device, str) else "auto",
            "library": library.namespace.__name__ if is_on_cpu else None,
        }

    def _set_fields(self, fields: dict[str, Any]) -> None:
        """Set up an unpickled sampler from what `_get_fields` returned."""
        self._range_max = fields["range_max"]
        self._seed = fields["seed"]
        self._step = fields["step"]
        self._open(fields["device"], None)
        namespace = sys.modules.get(fields["library"])  # unpickling imports no array library
        if namespace is not None:
            self._default_library = self._default_library._replace(namespace=namespace)

    def __getstate__(self) -> dict[str, Any]:
        return pack_state(self, self._get_fields(), self._PRIVATE_ATTRIBUTES)

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {} if is_versioned(state) else _UNVERSIONED_NAMES
        keys = {field: renamed.get(field, field) for field in self._PICKLED_FIELDS}
        values = unpack_state(self, state, keys.values())
        self._set_fields({field: values[key] for field, key in keys.items()})

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<{name} of {self._range_max:,} ids, seed={self._seed}, step={self._step}>"


def _true_ids_by_row(true_ids: Array | None, exclusions: Exclusions | None) -> Array | None:
    """Check the number of rows of a draw with `per_row`, and return `(rows, num_true)` true ids."""
    is_scalar = true_ids is not None and true_ids.ndim == 0
    row_counts = set()
    if true_ids is not None and not is_scalar:
        row_counts.add(len(true_ids))
    if exclusions is not None:
        row_counts.add(exclusions.n_rows)
    if is_scalar or len(row_counts) != 1 or max(row_counts) > _MAX_ROWS:
        found = " and ".join(map(str, row_counts)) or "0"
        raise InvalidValueError(
            "per_row=True needs true_ids, or a list for each row in avoid, or as many of both; "
            f"there may be up to 2**27 rows, and this call has {found}"
        )
    if true_ids is not None and true_ids.ndim == 1:
        return true_ids[:, None]
    return true_ids
