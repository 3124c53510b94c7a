"""What a device must offer to run aliquot's algorithms."""

from aliquot.backends._base import Backend, Memory
from aliquot.backends._ids import IdTable
from aliquot.backends._kernels import Array
from aliquot.backends._philox import Stream
from aliquot.backends._reference.vectors import ClusterSums
from aliquot.backends._summary import Segments, Summary

__all__ = ["Array", "Backend", "ClusterSums", "IdTable", "Memory", "Segments", "Stream", "Summary"]
