"""A Lance dataset as a source of rows, for sketches and for other hosts."""

from collections.abc import Iterator, Sequence
from typing import Any

import lance
import pyarrow as pa

from aliquot.sources import Batch, Source
from aliquot_lance import _host
from aliquot_lance._tables.row_filter import check_filter

# A source splits into no more parts than this, since each part carries the dataset's manifest,
# which lists every fragment.
_MAX_PARTS = 1024


class LanceSource(Source):
    """The live rows of one version of a dataset. A filter is SQL, or a pyarrow expression."""

    on_disk = True

    def __init__(
        self,
        dataset: lance.LanceDataset,
        columns: Sequence[str] | None = None,
        filter: Any = None,
        fragment_ids: Sequence[int] | None = None,
    ) -> None:
        self._dataset = dataset
        self._filter = filter
        self._fragment_ids = fragment_ids
        self.names = list(dataset.schema.names if columns is None else columns)
        self.schema = pa.schema([dataset.schema.field(name) for name in self.names])
        has_all_rows = filter is None and fragment_ids is None
        self.n_rows = dataset.count_rows() if has_all_rows else None

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None and self._filter is not None:
            return super().narrow(columns, filter)
        filter = self._filter if filter is None else check_filter(self._dataset, filter)
        return LanceSource(self._dataset, columns, filter, self._fragment_ids)

    def split(self) -> Sequence[Source]:
        if _host.is_in_memory(self._dataset):
            return super().split()
        fragments = _host.fragments(self._dataset, self._fragment_ids)
        ids = [fragment.fragment_id for fragment in fragments]
        per_part = len(ids) // _MAX_PARTS + 1
        return [
            LanceSource(self._dataset, self.names, self._filter, ids[start : start + per_part])
            for start in range(0, len(ids), per_part)
        ]

    def batches(self, rows: int) -> Iterator[Batch]:
        fragments = _host.fragments(self._dataset, self._fragment_ids)
        if self._filter is None:
            for span in _host.spans(fragments, rows):
                table = _host.read_span(self._dataset, self.names, span)
                yield from table.select(self.names).combine_chunks().to_batches()
        else:
            # Spans cannot be used here, as Lance's offset would count only the rows that pass.
            yield from self._dataset.scanner(
                fragments=None if self._fragment_ids is None else fragments,
                columns=list(self.names),
                filter=self._filter,
                batch_size=rows,
                strict_batch_size=True,
                batch_readahead=1,
                fragment_readahead=1,
                io_buffer_size=int(2 * rows * self.row_bytes) + (1 << 20),
            ).to_batches()
