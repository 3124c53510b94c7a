"""A plain function as a sampler."""

from collections.abc import Callable
from dataclasses import dataclass

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, Sample

_BLOCK_ROWS = 1 << 20  # the most that the function is asked about at once


@dataclass(frozen=True)
class FromProbabilities(RowSampler):
    """Each row independently, with the probability that `function(block)` gives it."""

    function: Callable[[Block], Array]

    def plan(self, request: Request) -> Plan:
        backend, xp, stream = request.backend, request.backend.xp, request.stream("function")

        def select(block: Block) -> Sample:
            indices, weights = [xp.empty(0, xp.int64)], [xp.empty(0)]
            for start in range(block.start, block.stop, _BLOCK_ROWS):
                part = block.part(start, min(start + _BLOCK_ROWS, block.stop))
                chances = self._chances(backend, part)
                thresholds = xp.ceil(chances * 2.0**32).astype(xp.int64)
                indices.append(backend.draw_rows(stream, part.start, part.stop, thresholds))
                weights.append(1 / chances[indices[-1] - start])
            return Sample(xp.concatenate(indices), xp.concatenate(weights))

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
