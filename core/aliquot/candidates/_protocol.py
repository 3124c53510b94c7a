"""What every candidate sampler offers, and what it returns."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

from aliquot._errors import InvalidValueError
from aliquot.backends._base import at_home
from aliquot.candidates._kinds import namespace_of

_LEAST_COUNT = 1e-37  # float32 holds it, and its logarithm


@dataclass(frozen=True, eq=False)
class Candidates:
    """One draw. Its arrays are of the library, and on the device, that the inputs were."""

    ids: Any
    """int64, in the order drawn: `(num_sampled,)`, or `(rows, num_sampled)` with `per_row`."""
    expected: Any
    """The expected count of each of `ids`: float64."""
    true_ids: Any = None
    true_expected: Any = None
    """The expected count of each of `true_ids`, as if it were neither avoided nor left out."""

    def accidental_hits(self) -> Any:
        """Return where a drawn id is one of a row's true ids: bool `(rows, num_sampled)`.

        Set those logits to minus infinity, so that a right answer is not punished as a wrong one.
        """
        true = self._true_ids("accidental_hits")
        with at_home(true):
            columns = true.reshape(true.shape[0] if true.ndim else 1, math.prod(true.shape[1:]))
            hits = columns[:, :1] == self.ids
            for column in range(1, columns.shape[1]):
                hits |= columns[:, column : column + 1] == self.ids
        return hits

    def correct(self, true_logits: Any, sampled_logits: Any) -> tuple[Any, Any]:
        """Return both sets of logits, each less the logarithm of its id's expected count.

        A softmax over the results then trains the model that the full softmax would. They keep
        their type and their gradients. A true id that is never drawn gets a finite correction.
        """
        n_true, drawn = math.prod(self._true_ids("correct").shape), tuple(self.ids.shape)
        if math.prod(true_logits.shape) != n_true or sampled_logits.shape[-len(drawn) :] != drawn:
            raise InvalidValueError(
                f"the logits have shapes {tuple(true_logits.shape)} and "
                f"{tuple(sampled_logits.shape)}, which do not fit true_ids of shape "
                f"{tuple(self.true_ids.shape)} and drawn ids of shape {drawn}"
            )
        true_expected = self.true_expected.reshape(true_logits.shape)
        return _less_log(true_logits, true_expected), _less_log(sampled_logits, self.expected)

    def _true_ids(self, call: str) -> Any:
        if self.true_ids is None:
            raise InvalidValueError(f"{call} needs a sample that was given true_ids")
        return self.true_ids


def _less_log(logits: Any, counts: Any) -> Any:
    with at_home(counts):
        logs = namespace_of(counts).log(counts + _LEAST_COUNT * (counts == 0))
        return logits - namespace_of(logits).asarray(logs, dtype=logits.dtype)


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
    ) -> Candidates: ...
