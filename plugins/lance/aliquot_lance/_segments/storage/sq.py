"""Scalar quantization: one range for all dimensions, and no residuals.

Codes are rounded down, as Lance rounds a query's.
"""

from typing import Any

from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.codes import scalar_codes
from aliquot_lance._segments.storage.base import Storage, byte_rows


class Sq(Storage):
    def _describe(self) -> None:
        assert self._spec.bounds is not None
        self._low, self._high = self._spec.bounds
        self.columns, self.details = {"__sq_code": byte_rows(self._dim)}, {"num_bits": 8}
        bounds = {"start": self._low, "end": self._high}
        self.metadata = {"dim": self._dim, "num_bits": 8, "bounds": bounds}

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        return [self._backend.to_host(scalar_codes(self._backend, values, self._low, self._high))]
