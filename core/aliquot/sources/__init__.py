"""Tables that arrive in batches, under a memory limit."""

from aliquot.sources._api import open_source
from aliquot.sources._file_options import Files
from aliquot.sources._source import Batch, Source

__all__ = ["Batch", "Files", "Source", "open_source"]
