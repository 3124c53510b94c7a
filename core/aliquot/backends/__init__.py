"""What a device must offer to run aliquot's algorithms."""

from aliquot.backends._base import Array, Backend, ClusterSums
from aliquot.backends._philox import Stream
from aliquot.backends._summary import Segments, Summary

__all__ = ["Array", "Backend", "ClusterSums", "Segments", "Stream", "Summary"]
