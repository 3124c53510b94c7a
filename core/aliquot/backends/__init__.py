"""What a device must offer to run aliquot's algorithms."""

from aliquot.backends._base import Array, Backend, ClusterSums, Memory
from aliquot.backends._ids import IdTable
from aliquot.backends._philox import Stream
from aliquot.backends._summary import Segments, Summary

__all__ = ["Array", "Backend", "ClusterSums", "IdTable", "Memory", "Segments", "Stream", "Summary"]
