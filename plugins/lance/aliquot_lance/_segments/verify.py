"""Reading a segment back before it is committed, since Lance's commit checks next to nothing."""

import json
from dataclasses import dataclass
from typing import Any

import lance
import numpy as np
from lance.file import LanceFileReader
from numpy.typing import NDArray

import aliquot
from aliquot_lance._segments.read import layout_of
from aliquot_lance._segments.store import file_session, segment_path

_BATCH_ROWS, _BATCH_NODES = 1 << 16, 1 << 13


@dataclass
class RowDigest:
    """Which row ids are in which partitions, as a sum of hashes, so that their order is free."""

    value: int = 0

    def add(self, row_ids: NDArray[np.uint64], partitions: NDArray[Any]) -> None:
        words = row_ids + np.uint64(0x9E3779B97F4A7C15) * (partitions.astype(np.uint64) + 1)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64's
            words = (words ^ words >> shift) * np.uint64(factor)
        self.value = (self.value + int((words ^ words >> 31).sum())) % 2**64


def verify(
    dataset: lance.LanceDataset, segment_id: str, sizes: NDArray[np.int64], rows: RowDigest
) -> None:
    """Raise an error unless it has just the `rows` that were read, and sound offsets and links."""
    session, path = file_session(dataset), segment_path(dataset, segment_id)
    storage = session.open_reader(f"{path}/auxiliary.idx", ["_rowid"])
    _require(np.array_equal(_lengths(storage), sizes), "its partitions have other sizes")
    found, ends = RowDigest(), sizes.cumsum()
    for start in range(0, ends[-1], _BATCH_ROWS):
        ids = _read(storage, start, min(_BATCH_ROWS, ends[-1] - start))["_rowid"].to_numpy()
        found.add(ids, np.searchsorted(ends, start + np.arange(len(ids)), "right"))
    _require(found == rows, "it does not have each row once, in its partition")

    index = session.open_reader(f"{path}/index.idx")
    lengths, notes = _lengths(index), index.metadata().schema.metadata.get(b"lance:hnsw")
    _require(len(lengths) == len(sizes), "its two files have different numbers of partitions")
    if notes is not None:
        graphs = [json.loads(note) for note in json.loads(notes)]
        _verify_graphs(
            session.open_reader(f"{path}/index.idx", ["__vector_id", "__neighbors"]),
            graphs,
            lengths,
            sizes,
        )


def _verify_graphs(file: LanceFileReader, graphs: list[Any], lengths: Any, sizes: Any) -> None:
    entries = np.array([graph["entry_point"] for graph in graphs])
    offsets = np.array([graph["level_offsets"] for graph in graphs])
    fits = (offsets[:, 1] == sizes) & (offsets[:, -1] == lengths) & (entries < np.maximum(sizes, 1))
    _require(fits.all() and (np.diff(offsets) >= 0).all(), "a graph's levels do not fit its rows")
    ends = lengths.cumsum()
    for start in range(0, ends[-1], _BATCH_NODES):
        table = _read(file, start, min(_BATCH_NODES, ends[-1] - start))
        nodes, lists = (column.combine_chunks() for column in table.columns)
        part = np.searchsorted(ends, rows := start + np.arange(len(nodes)), "right")
        places, size, nodes = rows - (ends - lengths)[part], sizes[part], nodes.to_numpy()
        _require(
            np.where(places < size, nodes == places, nodes < size).all(), "a node is misplaced"
        )
        limits = np.repeat(size.astype(np.uint32), lists.value_lengths().to_numpy())
        _require((lists.flatten().to_numpy() < limits).all(), "a link leads outside its partition")


def _lengths(file: LanceFileReader) -> NDArray[np.int64]:
    """Return the rows of each partition in a file, which they must cover in order."""
    layout = layout_of(file)
    edges = np.cumsum([0, *layout.lengths])
    _require(
        [*layout.offsets, file.num_rows()] == edges.tolist(), "its offsets do not fit its rows"
    )
    return np.diff(edges)


def _read(file: LanceFileReader, start: int, count: int) -> Any:
    return file.read_range(start, int(count), batch_size=int(count)).to_table()


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise aliquot.AliquotError(
            f"the index was written, but {fault}, so it was not committed; try again, or have "
            "Lance write it with writer='lance'"
        )
