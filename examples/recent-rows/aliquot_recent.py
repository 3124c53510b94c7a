"""A row sampler that favours the end of a table, where appended rows are."""

from dataclasses import dataclass

import aliquot
from aliquot.rows import Block, Plan, Request, RowSampler


@dataclass(frozen=True)
class Recent(RowSampler):
    """Each row independently, with a probability that rises along the table and averages `rate`.

    At a rate of up to a half, the first row has `1 - tilt` times that, and the last `1 + tilt`.
    """

    tilt: float = 0.8

    needs = ("n_rows", "rate")

    def __post_init__(self) -> None:
        if not 0 <= self.tilt < 1:
            raise aliquot.InvalidValueError(f"tilt must be from 0 up to 1, not {self.tilt}")

    def plan(self, request: Request) -> Plan:
        xp, n_rows, rate = request.backend.xp, request.n_rows, request.rate
        swing = self.tilt * min(rate, 1 - rate)

        def chances(block: Block):
            places = (2 * xp.arange(block.start, block.stop) + 1) / n_rows - 1  # from -1 to 1
            return rate + swing * places

        return request.independently("recent", chances)


@aliquot.hookimpl
def aliquot_row_samplers():
    return {"recent": Recent}
