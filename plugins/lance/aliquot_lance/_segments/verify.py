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

_BATCH_ROWS = 1 << 16
_BATCH_NODES = 1 << 13


@dataclass
class RowDigest:
    """A checksum of which row ids are in which partitions.

    It is a sum of hashes, so the order in which rows are added does not matter.
    """

    value: int = 0

    def add(self, row_ids: NDArray[np.uint64], partitions: NDArray[Any]) -> None:
        # The constants and the steps are those of SplitMix64.
        hashes = row_ids + np.uint64(0x9E3779B97F4A7C15) * (partitions.astype(np.uint64) + 1)
        hashes = (hashes ^ (hashes >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        hashes = (hashes ^ (hashes >> 27)) * np.uint64(0x94D049BB133111EB)
        hashes = hashes ^ (hashes >> 31)
        self.value = (self.value + int(hashes.sum())) % 2**64


def verify(
    dataset: lance.LanceDataset, segment_id: str, sizes: NDArray[np.int64], rows: RowDigest
) -> None:
    """Raise an error unless a segment has the rows that were encoded, and sound offsets and links.

    `sizes` and `rows` are the partitions' sizes and the checksum that encoding found.
    """
    session = file_session(dataset)
    folder = segment_path(dataset, segment_id)
    _verify_rows(session.open_reader(f"{folder}/auxiliary.idx", ["_rowid"]), sizes, rows)

    index_file = session.open_reader(f"{folder}/index.idx")
    lengths = _verified_lengths(index_file)
    _require(len(lengths) == len(sizes), "its two files have different numbers of partitions")
    descriptions = index_file.metadata().schema.metadata.get(b"lance:hnsw")
    if descriptions is not None:
        graphs = [json.loads(text) for text in json.loads(descriptions)]
        _verify_levels(graphs, lengths, sizes)
        links_file = session.open_reader(f"{folder}/index.idx", ["__vector_id", "__neighbors"])
        _verify_links(links_file, lengths, sizes)


def _verify_rows(file: LanceFileReader, sizes: NDArray[np.int64], expected: RowDigest) -> None:
    """Check that `auxiliary.idx` has each row id once, in the right partition."""
    _require(np.array_equal(_verified_lengths(file), sizes), "its partitions have other sizes")
    digest = RowDigest()
    ends = sizes.cumsum()
    for start in range(0, ends[-1], _BATCH_ROWS):
        count = min(_BATCH_ROWS, ends[-1] - start)
        row_ids = _read(file, start, count)["_rowid"].to_numpy()
        partitions = np.searchsorted(ends, start + np.arange(len(row_ids)), "right")
        digest.add(row_ids, partitions)
    _require(digest == expected, "it does not have each row once, in its partition")


def _verify_levels(graphs: list[Any], lengths: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    """Check each graph's description against its `lengths` in the file and its `sizes` in rows."""
    entry_points = np.array([graph["entry_point"] for graph in graphs])
    level_offsets = np.array([graph["level_offsets"] for graph in graphs])
    fits = (
        (level_offsets[:, 1] == sizes).all()  # The lowest level has a node for every row.
        and (level_offsets[:, -1] == lengths).all()
        and (np.diff(level_offsets) >= 0).all()
        and (entry_points < np.maximum(sizes, 1)).all()
    )
    _require(fits, "a graph's levels do not fit its rows")


def _verify_links(
    file: LanceFileReader, lengths: NDArray[np.int64], sizes: NDArray[np.int64]
) -> None:
    """Check that every node and every neighbour is a row of its own partition."""
    ends = lengths.cumsum()
    starts = ends - lengths
    for start in range(0, ends[-1], _BATCH_NODES):
        table = _read(file, start, min(_BATCH_NODES, ends[-1] - start))
        nodes = table["__vector_id"].combine_chunks().to_numpy()
        neighbors = table["__neighbors"].combine_chunks()
        file_rows = start + np.arange(len(nodes))
        partitions = np.searchsorted(ends, file_rows, "right")
        positions = file_rows - starts[partitions]
        partition_sizes = sizes[partitions]

        # The lowest level comes first, and lists all the partition's rows in order.
        is_in_lowest_level = positions < partition_sizes
        is_in_place = np.where(is_in_lowest_level, nodes == positions, nodes < partition_sizes)
        _require(is_in_place.all(), "a node is misplaced")

        limits = np.repeat(partition_sizes.astype(np.uint32), neighbors.value_lengths().to_numpy())
        is_inside = neighbors.flatten().to_numpy() < limits
        _require(is_inside.all(), "a link leads outside its partition")


def _verified_lengths(file: LanceFileReader) -> NDArray[np.int64]:
    """Return each partition's number of rows in a file, and check that they cover it in order."""
    layout = layout_of(file)
    edges = np.cumsum([0, *layout.lengths])
    stored_edges = [*layout.offsets, file.num_rows()]
    _require(stored_edges == edges.tolist(), "its offsets do not fit its rows")
    return np.diff(edges)


def _read(file: LanceFileReader, start: int, count: int) -> Any:
    return file.read_range(start, int(count), batch_size=int(count)).to_table()


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise aliquot.AliquotError(
            f"the index was written, but {fault}, so it was not committed; try again, or have "
            "Lance write it with writer='lance'"
        )
