"""What every candidate sampler offers, and what it returns."""

import math
from typing import Any, NamedTuple, Protocol

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends._base import on_device_of
from aliquot.candidates._arrays import namespace_of

_LEAST_COUNT = 1e-37  # float32 holds it, and its logarithm


class Candidates(NamedTuple):
    """One draw. Its arrays are of the library, and on the device, that the inputs were."""

    ids: Any
    """int64, in the order drawn: `(num_sampled,)`, or `(rows, num_sampled)` with `per_row`."""
    expected: Any
    """The expected count of each of `ids`: float64."""
    true_ids: Any = None
    true_expected: Any = None
    """The count that the drawn ids' formula gives each of `true_ids`, even one that is left out."""

    def accidental_hits(self) -> Any:
        """Return where a drawn id is one of a row's true ids: bool `(rows, num_sampled)`.

        With unique ids, set those logits to minus infinity. With replacement, leave them: the
        correction allows for hits, and to remove them favours the frequent ids.
        """
        true = self._true_ids("accidental_hits")
        with on_device_of(true):
            columns = true.reshape(true.shape[0] if true.ndim else 1, math.prod(true.shape[1:]))
            hits = columns[:, :1] == self.ids
            for column in range(1, columns.shape[1]):
                hits |= columns[:, column : column + 1] == self.ids
        return hits

    def correct(self, true_logits: Any, sampled_logits: Any) -> tuple[Any, Any]:
        """Return both sets of logits, each less the logarithm of its id's expected count.

        A softmax over the results trains the model that the full softmax would, though its loss is
        another number. They keep their type, device and gradients. A true id that is never drawn
        gets a finite correction.
        """
        true, drawn = tuple(self._true_ids("correct").shape), tuple(self.ids.shape)
        shapes = [_shape_of(logits) for logits in (true_logits, sampled_logits)]
        wanted = [n for n in true if n != 1], [n for n in (*true[:1], drawn[-1]) if n != 1]
        if tuple([n for n in shape if n != 1] for shape in shapes) != wanted:
            raise InvalidValueError(
                f"the logits have shapes {shapes[0]} and {shapes[1]}, which do not fit true_ids of "
                f"shape {true} and drawn ids of shape {drawn}"
            )
        true_expected = self.true_expected.reshape(true_logits.shape)
        one_each = math.prod(shapes[1]) == math.prod(drawn)
        expected = self.expected.reshape(shapes[1]) if one_each else self.expected
        return _less_log(true_logits, true_expected), _less_log(sampled_logits, expected)

    def _true_ids(self, call: str) -> Any:
        if self.true_ids is None:
            raise InvalidValueError(f"{call} needs a sample that was given true_ids")
        return self.true_ids


def _shape_of(logits: Any) -> tuple[int, ...]:
    if not hasattr(logits, "reshape") or "float" not in str(logits.dtype):
        raise InvalidTypeError("logits must be floats, in an array of NumPy, CuPy, PyTorch or JAX")
    return tuple(logits.shape)


def _less_log(logits: Any, counts: Any) -> Any:
    with on_device_of(counts):
        logs = namespace_of(counts).log(counts + _LEAST_COUNT * (counts == 0))
    with on_device_of(logits):
        logs = namespace_of(logits).asarray(logs, dtype=logits.dtype)
        return logits - (logs.to(logits.device) if hasattr(logs, "to") else logs)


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
