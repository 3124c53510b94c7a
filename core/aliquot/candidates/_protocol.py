"""The protocol that every candidate sampler follows, and the `Candidates` that it returns."""

import math
from typing import Any, NamedTuple, Protocol

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends._base import on_device_of
from aliquot.candidates._arrays import namespace_of

_MIN_COUNT = 1e-37  # stands for a count of 0; float32 holds both it and its logarithm


class Candidates(NamedTuple):
    """The result of one draw. Its arrays are of the same library and device as the inputs."""

    ids: Any
    """The ids in the order drawn: int64 `(num_sampled,)`, or `(rows, num_sampled)` per row."""
    expected: Any
    """The expected count of each of `ids`: float64."""
    true_ids: Any = None
    """The `true_ids` that the draw was given, as int64."""
    true_expected: Any = None
    """The expected count of each of `true_ids`, by the same formula, even if it was left out."""

    def accidental_hits(self) -> Any:
        """Return where a drawn id is one of a row's true ids: bool `(rows, num_sampled)`.

        With unique ids, set those logits to minus infinity. With replacement, leave them: the
        correction allows for hits, and to remove them favours the frequent ids.
        """
        true_ids = self._require_true_ids("accidental_hits")
        n_rows = true_ids.shape[0] if true_ids.ndim else 1
        num_true = math.prod(true_ids.shape[1:])
        with on_device_of(true_ids):
            columns = true_ids.reshape(n_rows, num_true)
            hits = columns[:, :1] == self.ids
            for column in range(1, num_true):
                hits |= columns[:, column : column + 1] == self.ids
        return hits

    def correct(self, true_logits: Any, sampled_logits: Any) -> tuple[Any, Any]:
        """Return both sets of logits, each less the logarithm of its id's expected count.

        A softmax over the results trains the model that the full softmax would, though its loss is
        another number. The logits keep their type, device and gradients. A true id that can never
        be drawn gets a finite correction.
        """
        true_ids_shape = tuple(self._require_true_ids("correct").shape)
        ids_shape = tuple(self.ids.shape)
        true_shape = _shape_of_logits(true_logits)
        sampled_shape = _shape_of_logits(sampled_logits)
        rows_by_ids = (*true_ids_shape[:1], ids_shape[-1])
        if not (_fits(true_shape, true_ids_shape) and _fits(sampled_shape, rows_by_ids)):
            raise InvalidValueError(
                f"the logits have shapes {true_shape} and {sampled_shape}, which do not fit "
                f"true_ids of shape {true_ids_shape} and drawn ids of shape {ids_shape}"
            )
        true_expected = self.true_expected.reshape(true_logits.shape)
        expected = self.expected
        if math.prod(sampled_shape) == math.prod(ids_shape):  # else all rows share the counts
            expected = expected.reshape(sampled_shape)
        return _subtract_log(true_logits, true_expected), _subtract_log(sampled_logits, expected)

    def _require_true_ids(self, method: str) -> Any:
        if self.true_ids is None:
            raise InvalidValueError(f"{method} needs a sample that was given true_ids")
        return self.true_ids


def _shape_of_logits(logits: Any) -> tuple[int, ...]:
    if not hasattr(logits, "reshape") or "float" not in str(logits.dtype):
        raise InvalidTypeError("logits must be floats, in an array of NumPy, CuPy, PyTorch or JAX")
    return tuple(logits.shape)


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Return whether two shapes are the same, apart from their axes of length 1."""
    return [n for n in shape if n != 1] == [n for n in wanted if n != 1]


def _subtract_log(logits: Any, counts: Any) -> Any:
    """Return `logits - log(counts)`, in the library, type and device of the logits."""
    with on_device_of(counts):
        logs = namespace_of(counts).log(counts + _MIN_COUNT * (counts == 0))
    with on_device_of(logits):
        logs = namespace_of(logits).asarray(logs, dtype=logits.dtype)
        if hasattr(logs, "to"):  # PyTorch moves no tensor to another device by itself
            logs = logs.to(logits.device)
        return logits - logs


class CandidateSampler(Protocol):
    """What a plugin's candidate sampler must offer. The built-in ones document each member."""

    @property
    def range_max(self) -> int: ...

    def probability(self, ids: Any) -> Any: ...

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
    ) -> Candidates: ...
