"""Storage for scalar quantization (SQ)."""

from typing import Any

from numpy.typing import NDArray

from aliquot.backends import Array
from aliquot.codes import scalar_codes
from aliquot_lance._segments.storage.base import Storage, byte_rows


class Sq(Storage):
    """Stores a byte for each value of the vector itself, within one range for all dimensions.

    Codes are rounded down, which is how Lance rounds the codes of a query.
    """

    def _set_up(self) -> None:
        assert self._spec.bounds is not None
        self._low, self._high = self._spec.bounds
        self.columns = {"__sq_code": byte_rows(self._dim)}
        self.details = {"num_bits": 8}
        bounds = {"start": self._low, "end": self._high}
        self.metadata = {"dim": self._dim, "num_bits": 8, "bounds": bounds}

    def encode(self, values: Array, stored: NDArray[Any], labels: Array) -> list[NDArray[Any]]:
        codes = scalar_codes(self._backend, values, self._low, self._high)
        return [self._backend.to_host(codes)]
