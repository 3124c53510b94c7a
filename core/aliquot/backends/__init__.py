"""What a device must offer to run aliquot's algorithms."""

from aliquot.backends._base import Array, Backend, ClusterSums
from aliquot.backends._philox import Stream

__all__ = ["Array", "Backend", "ClusterSums", "Stream"]
