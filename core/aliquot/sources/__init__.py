"""Tables that arrive in batches, under a memory limit."""

from aliquot.sources._api import open_source
from aliquot.sources._file_options import Files
from aliquot.sources._numbers import as_ids, as_numbers, holds_numbers
from aliquot.sources._source import Batch, Source, as_bytes

__all__ = [
    "Batch",
    "Files",
    "Source",
    "as_bytes",
    "as_ids",
    "as_numbers",
    "holds_numbers",
    "open_source",
]
