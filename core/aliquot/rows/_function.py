"""A plain function as a sampler."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, Sample

_BLOCK_ROWS = 1 << 20  # the most that the function is asked about at once


@dataclass(frozen=True)
class FromProbabilities(RowSampler):
    """Each row independently, with the probability that `function(block)` gives it."""

    function: Callable[[Block], Array]

    @property
    def needs(self) -> Collection[str]:  # type: ignore[override]
        return getattr(self.function, "needs", ())

    def plan(self, request: Request) -> Plan:
        backend, xp = request.backend, request.backend.xp
        draw = request.independently("function", lambda block: self._chances(backend, block))

        def select(block: Block) -> Sample:
            starts = range(block.start, block.stop, _BLOCK_ROWS)
            parts = [draw(block.part(at, min(at + _BLOCK_ROWS, block.stop))) for at in starts]
            return Sample(
                xp.concatenate([xp.empty(0, xp.int64), *(part.indices for part in parts)]),
                xp.concatenate([xp.empty(0), *(part.weights for part in parts)]),
            )

        return select

    def _chances(self, backend: Backend, block: Block) -> Array:
        xp, name = backend.xp, getattr(self.function, "__name__", repr(self.function))
        chances = backend.to_device(self.function(block), xp.float64)
        if chances.shape not in ((), (len(block),)):
            raise InvalidValueError(
                f"the sampler {name} gave an array of shape {chances.shape} for a block of "
                f"{len(block):,} rows; it must give one probability for each row"
            )
        chances = xp.broadcast_to(chances, (len(block),))
        if len(bad := xp.flatnonzero(~((chances >= 0) & (chances <= 1)))):
            raise InvalidValueError(
                f"the sampler {name} gave row {block.start + int(bad[0])} the probability "
                f"{float(chances[bad[0]])}; it must lie between 0 and 1"
            )
        return chances
