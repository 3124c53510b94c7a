"""A Lance dataset as a source of rows, for sketches and for other hosts."""

from collections.abc import Iterator, Sequence
from typing import Any

import lance
import pyarrow as pa

from aliquot.sources import Batch, Source
from aliquot_lance import _host
from aliquot_lance._population import check_filter


class LanceSource(Source):
    """The live rows of one version. A filter is SQL, or a pyarrow expression."""

    on_disk = True

    def __init__(
        self, dataset: lance.LanceDataset, columns: Sequence[str] | None = None, filter: Any = None
    ) -> None:
        self._dataset, self._filter = dataset, filter
        self.names = list(dataset.schema.names if columns is None else columns)
        self.schema = pa.schema([dataset.schema.field(name) for name in self.names])
        self.n_rows = dataset.count_rows() if filter is None else None

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is None:
            return LanceSource(self._dataset, columns, self._filter)
        if self._filter is not None:
            return super().narrow(columns, filter)
        return LanceSource(self._dataset, columns, check_filter(self._dataset, filter))

    def batches(self, rows: int) -> Iterator[Batch]:
        if self._filter is None:
            for span in _host.spans(self._dataset, rows):
                table = _host.read_span(self._dataset, self.names, span)
                yield from table.select(self.names).combine_chunks().to_batches()
        else:  # an offset would count the rows that pass, so the scan cannot be taken in spans
            yield from self._dataset.to_batches(
                columns=list(self.names),
                filter=self._filter,
                batch_size=rows,
                strict_batch_size=True,
                batch_readahead=1,
                fragment_readahead=1,
                io_buffer_size=int(2 * rows * self.row_bytes) + (1 << 20),
            )
