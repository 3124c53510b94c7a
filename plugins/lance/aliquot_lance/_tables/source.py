"""A Lance dataset as a source of rows, for sketches and for other hosts."""

from collections.abc import Iterator, Sequence
from typing import Any

import lance
import pyarrow as pa

from aliquot.sources import Batch, Source
from aliquot_lance import _host
from aliquot_lance._tables.row_filter import check_filter

_MOST_PARTS = 1024  # each carries the manifest, which lists every fragment


class LanceSource(Source):
    """The live rows of one version. A filter is SQL, or a pyarrow expression."""

    on_disk = True

    def __init__(
        self,
        dataset: lance.LanceDataset,
        columns: Sequence[str] | None = None,
        filter: Any = None,
        fragment_ids: Sequence[int] | None = None,
    ) -> None:
        self._dataset, self._filter, self._ids = dataset, filter, fragment_ids
        self.names = list(dataset.schema.names if columns is None else columns)
        self.schema = pa.schema([dataset.schema.field(name) for name in self.names])
        self.n_rows = dataset.count_rows() if filter is None and fragment_ids is None else None

    def narrow(self, columns: Sequence[str], filter: Any = None) -> Source:
        if filter is not None and self._filter is not None:
            return super().narrow(columns, filter)
        filter = self._filter if filter is None else check_filter(self._dataset, filter)
        return LanceSource(self._dataset, columns, filter, self._ids)

    def split(self) -> Sequence[Source]:
        if _host.is_in_memory(self._dataset):
            return super().split()
        ids = [fragment.fragment_id for fragment in _host.fragments(self._dataset, self._ids)]
        step = len(ids) // _MOST_PARTS + 1
        runs = (ids[at : at + step] for at in range(0, len(ids), step))
        return [LanceSource(self._dataset, self.names, self._filter, run) for run in runs]

    def batches(self, rows: int) -> Iterator[Batch]:
        fragments = _host.fragments(self._dataset, self._ids)
        if self._filter is None:
            for span in _host.spans(fragments, rows):
                table = _host.read_span(self._dataset, self.names, span)
                yield from table.select(self.names).combine_chunks().to_batches()
        else:  # an offset would count the rows that pass, so the scan cannot be taken in spans
            yield from self._dataset.scanner(
                fragments=None if self._ids is None else fragments,
                columns=list(self.names),
                filter=self._filter,
                batch_size=rows,
                strict_batch_size=True,
                batch_readahead=1,
                fragment_readahead=1,
                io_buffer_size=int(2 * rows * self.row_bytes) + (1 << 20),
            ).to_batches()
