"""The sampler that wraps a user's function of probabilities."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, Sample

_MAX_ROWS_PER_CALL = 1 << 20


@dataclass(frozen=True)
class FromProbabilities(RowSampler):
    """Draws each row independently, with the probability that `function(block)` gives it.

    The function may have an attribute `needs`, as a sampler has. New pickles name `as_sampler` in
    place of this class, but those of the first releases name this module, class and field.
    """

    function: Callable[[Block], Array]

    @property
    def needs(self) -> Collection[str]:  # type: ignore[override]
        return getattr(self.function, "needs", ())

    def plan(self, request: Request) -> Plan:
        backend = request.backend
        xp = backend.xp
        select_part = request.independently(
            "function", lambda part: self._checked_probabilities(backend, part)
        )

        def select(block: Block) -> Sample:
            indices = [xp.empty(0, xp.int64)]
            weights = [xp.empty(0)]
            for start in range(block.start, block.stop, _MAX_ROWS_PER_CALL):
                stop = min(start + _MAX_ROWS_PER_CALL, block.stop)
                sample = select_part(block.part(start, stop))
                indices.append(sample.indices)
                weights.append(sample.weights)
            return Sample(xp.concatenate(indices), xp.concatenate(weights))

        return select

    def _checked_probabilities(self, backend: Backend, block: Block) -> Array:
        """Call the function, and return a valid probability for each row of the block."""
        xp = backend.xp
        name = getattr(self.function, "__name__", repr(self.function))
        probabilities = backend.to_device(self.function(block), xp.float64)
        if probabilities.shape not in ((), (len(block),)):
            raise InvalidValueError(
                f"the sampler {name} gave an array of shape {probabilities.shape} for a block of "
                f"{len(block):,} rows; it must give one probability for each row"
            )
        probabilities = xp.broadcast_to(probabilities, (len(block),))
        invalid = xp.flatnonzero(~((probabilities >= 0) & (probabilities <= 1)))
        if len(invalid):
            raise InvalidValueError(
                f"the sampler {name} gave row {block.start + int(invalid[0])} the probability "
                f"{float(probabilities[invalid[0]])}; it must lie between 0 and 1"
            )
        return probabilities
