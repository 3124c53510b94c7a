"""Quantizers that need no training. For product quantization, see `cluster.train_pq`."""

from aliquot.codes._rabitq import RaBitQ, RaBitQCodes
from aliquot.codes._scalar import scalar_codes

__all__ = ["RaBitQ", "RaBitQCodes", "scalar_codes"]
