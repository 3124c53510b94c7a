"""The columns of `auxiliary.idx`, which hold the rows' codes. Each quantizer has a module."""

from aliquot.backends import Backend
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._segments.storage.base import Storage
from aliquot_lance._segments.storage.flat import Flat
from aliquot_lance._segments.storage.pq import Pq
from aliquot_lance._segments.storage.rq import Rq
from aliquot_lance._segments.storage.sq import Sq

__all__ = ["Storage", "storage_of"]


def storage_of(spec: IndexSpec, backend: Backend) -> Storage:
    """Return the storage for the quantizer that the index's type names."""
    classes: dict[str, type[Storage]] = {"FLAT": Flat, "PQ": Pq, "RQ": Rq, "SQ": Sq}
    return classes[spec.codes](spec, backend)
