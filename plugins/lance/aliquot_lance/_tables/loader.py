"""A sample of a dataset, for Lance's data loaders."""

from collections.abc import Generator, Mapping
from typing import Any

import lance
import lance.sampler
import numpy as np
import pyarrow as pa

import aliquot
from aliquot.hosts import check_integer
from aliquot.rows import Sample, SamplerLike, as_sampler
from aliquot_lance import _host
from aliquot_lance._tables.column import open_dataset, values_in
from aliquot_lance._tables.row_filter import Population, check_filter, sampler_for

_TAKE_BYTES = 32 << 20  # About this much is read from the dataset at once.
_RUNS_PER_WORKER = 256  # A worker's share is this many runs of neighbouring rows of the sample.
_GUESSED_BYTES = 1024  # The size assumed for a value whose type has no fixed size.

_STATE_VERSION = 1
_STATE_ATTRIBUTES = {
    "size": "_size",
    "sampler": "_sampler",
    "rate": "_rate",
    "seed": "_seed",
    "epoch": "_epoch",
    "weights_as": "_weights_as",
    "columns_by_role": "_named",
    "rank": "_rank",
    "world_size": "_world_size",
    "sample_reads": "sample_reads",
    "sample_bytes": "sample_bytes",
}
"""The attribute of a `Sampler` that each key of its pickled state holds. The keys never change."""


class Sampler(lance.sampler.Sampler):
    """A `lance.sampler.Sampler` that yields a sample, in the order of the dataset's rows.

    Args:
        size, rate: A count, or a share, of the rows that pass the loader's filter. If fewer pass
            than `size`, all of them are taken.
        sampler: A name, a `RowSampler` or a function.
        label, group, weight, grad, hess: Names of columns, for a sampler that reads them.
        weights_as: Add a column of this name, with one over each row's inclusion probability.
        rank, world_size: Yield only this worker's share, which spans the whole table. Shares have
            equal lengths, so up to `world_size - 1` rows go to no worker. Give every worker the
            same seed.

    After a pass, `sample_reads` and `sample_bytes` count the reads of storage that it took.
    """

    __module__ = "aliquot_lance"  # Pickles name the public package.

    def __init__(
        self,
        size: int | None = None,
        sampler: SamplerLike = "chunked",
        seed: int = 0,
        *,
        rate: float | Mapping[Any, float] | None = None,
        label: str | None = None,
        group: str | None = None,
        weight: str | None = None,
        grad: str | None = None,
        hess: str | None = None,
        weights_as: str | None = None,
        rank: int = 0,
        world_size: int = 1,
        registry: aliquot.Registry | None = None,
    ) -> None:
        self._size = None if size is None else check_integer("size", size)
        self._sampler = as_sampler(sampler, registry)
        self._rate = rate
        self._seed = check_integer("seed", seed, 0, 2**64 - 1)
        self._epoch = 0
        self._weights_as = weights_as
        roles = {"label": label, "group": group, "weight": weight, "grad": grad, "hess": hess}
        self._named = {role: name for role, name in roles.items() if name is not None}
        self._rank = check_integer("rank", rank)
        self._world_size = check_integer("world_size", world_size, 1)
        if rank >= world_size:
            raise aliquot.InvalidValueError(
                f"rank must be under world_size={world_size}, not {rank}"
            )
        self.sample_reads = 0
        self.sample_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {"version": _STATE_VERSION}
        attributes = _all_attributes(super().__getstate__())
        for key, attribute in _STATE_ATTRIBUTES.items():
            if attribute in attributes:  # A subclass need not have called `__init__`.
                state[key] = attributes.pop(attribute)
        state["other_attributes"] = attributes
        return state

    def __setstate__(self, state: Any) -> None:
        attributes = _all_attributes(state)
        # Earlier releases pickled the attributes as they were, among which a subclass may have
        # had a `version` of its own.
        if "version" in attributes and "_sampler" not in attributes:
            attributes = _attributes_in_state(attributes)
        for name, value in attributes.items():
            object.__setattr__(self, name, value)

    def set_epoch(self, epoch: int) -> None:
        """Choose which of the seed's independent samples the next pass yields."""
        self._epoch = check_integer("epoch", epoch, 0, 2**64 - 1)

    def __call__(
        self,
        ds: lance.LanceDataset,
        *args: Any,
        batch_size: int = 128,
        columns: list[str] | dict[str, str] | None = None,
        filter: Any = None,
        batch_readahead: int = 16,
        with_row_id: bool = False,
        **kwargs: Any,
    ) -> Generator[pa.RecordBatch, None, None]:
        """Yield the sample in batches of `batch_size` rows; the last may be shorter."""
        dataset = open_dataset(ds, None)
        batch_size = check_integer("batch_size", batch_size, 1)
        reads_before = _host.reads_so_far(dataset)
        schema = _schema_of(dataset, columns or None)
        row_bytes = max(sum(_value_bytes(field.type) for field in schema), 8)

        population = Population(dataset, check_filter(dataset, filter))
        sample = self._draw(dataset, population.n_rows, filter, row_bytes)
        share = _worker_share(len(sample), self._rank, self._world_size)
        rows = population.positions(sample.indices[share])
        weights = sample.weights[share]

        if self._weights_as in schema.names:
            raise aliquot.InvalidValueError(f"weights_as={self._weights_as!r} is a column already")
        if kwargs.get("with_row_address"):
            raise aliquot.InvalidValueError("for row addresses, name _rowaddr in columns")
        if columns is None:
            columns = dataset.schema.names
        if with_row_id:
            columns = _with_row_id(columns)

        rows_per_take = max(_TAKE_BYTES // row_bytes // batch_size, 1) * batch_size
        for start in range(0, len(rows), rows_per_take):
            stop = start + rows_per_take
            table = dataset.take(pa.array(rows[start:stop]), columns)
            if self._weights_as is not None:
                table = table.append_column(self._weights_as, [weights[start:stop]])
            reads = _host.reads_so_far(dataset) - reads_before
            self.sample_reads, self.sample_bytes = reads.tolist()
            yield from table.combine_chunks().to_batches(batch_size)

    def _draw(
        self, dataset: lance.LanceDataset, n_rows: int, filter: Any, row_bytes: int
    ) -> Sample:
        """Draw the sample of all the workers, among the `n_rows` rows that pass the filter."""
        size = None if self._size is None else min(self._size, n_rows)
        expected_size = size or 0
        if isinstance(self._rate, float):
            expected_size = int(self._rate * n_rows)
        inputs = {role: _read_column(dataset, name, filter) for role, name in self._named.items()}
        sampler = sampler_for(self._sampler, dataset, expected_size, row_bytes)
        return aliquot.sample(
            n_rows, size, sampler, self._seed, self._epoch, rate=self._rate, **inputs
        )


def _all_attributes(state: Any) -> dict[str, Any]:
    """Return Python's default state of an object as one new dict. With slots it is two dicts."""
    if isinstance(state, tuple):
        in_dict, in_slots = state
        return {**(in_dict or {}), **in_slots}
    return dict(state or {})


def _attributes_in_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes that the versioned state of a `Sampler` stands for."""
    if state["version"] > _STATE_VERSION:
        raise aliquot.InvalidValueError(
            f"this Sampler was pickled with state version {state['version']}, and this aliquot "
            f"reads up to version {_STATE_VERSION}; upgrade aliquot"
        )
    own = {attribute: state[key] for key, attribute in _STATE_ATTRIBUTES.items() if key in state}
    return {**own, **state["other_attributes"]}


def _worker_share(size: int, rank: int, world_size: int) -> Any:
    """Return the positions, in a sample of `size` rows, of the rows that one worker gets.

    The sample is cut into parts, and the workers take turns at a run of neighbours in each part.
    """
    if world_size == 1:
        return slice(None)
    run_edges = np.linspace(0, size // world_size, _RUNS_PER_WORKER + 1).astype(np.int64)
    run_lengths = np.diff(run_edges)
    # Before each run lie the other workers' earlier runs, and this part's runs of lower ranks.
    rows_of_others = run_edges[:-1] * (world_size - 1) + rank * run_lengths
    return np.arange(run_edges[-1]) + np.repeat(rows_of_others, run_lengths)


def _with_row_id(columns: list[str] | dict[str, str]) -> list[str] | dict[str, str]:
    if "_rowid" in columns:
        return columns
    if isinstance(columns, dict):
        return {**columns, "_rowid": "_rowid"}
    return [*columns, "_rowid"]


def _schema_of(dataset: lance.LanceDataset, columns: Any) -> pa.Schema:
    """Return the schema of a scan of `columns`, or raise an error if Lance refuses them."""
    try:
        return dataset.scanner(columns=columns).projected_schema
    except (OSError, ValueError) as error:
        raise aliquot.InvalidValueError(f"bad columns: {error}") from error


def _read_column(dataset: lance.LanceDataset, name: str, filter: Any) -> Any:
    """Return a column of the rows that pass the filter. Fixed-size lists become a matrix."""
    _schema_of(dataset, [name])  # This refuses an unknown name with aliquot's own error.
    values = values_in(dataset.to_table(columns=[name], filter=filter))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_fixed_size_list(values.type) and not values.null_count:
        return values.flatten().to_numpy(zero_copy_only=False).reshape(-1, values.type.list_size)
    return values.to_numpy(zero_copy_only=False)


def _value_bytes(data_type: pa.DataType) -> int:
    """Return the size of one value of this type, or a guess if it has no fixed size."""
    data_type = getattr(data_type, "storage_type", data_type)
    if pa.types.is_fixed_size_list(data_type):
        return int(data_type.list_size * _value_bytes(data_type.value_type))
    if pa.types.is_primitive(data_type):
        return int(data_type.bit_width // 8)
    return _GUESSED_BYTES
