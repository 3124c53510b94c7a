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

_TAKE_BYTES = 32 << 20
_RUNS = 256  # of each worker
_GUESSED_BYTES = 1024  # for a value whose type has no fixed size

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
        rank, world_size: Yield only this worker's share, which spans the whole table. Shares are
            of one length, so up to `world_size - 1` rows go to none. Give all the same seed.

    After a pass, `sample_reads` and `sample_bytes` say what it cost.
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
        dataset, batch_size = open_dataset(ds, None), check_integer("batch_size", batch_size, 1)
        before, schema = _host.reads_so_far(dataset), _schema_of(dataset, columns or None)
        row_bytes = max(sum(_width(field.type) for field in schema), 8)
        population = Population(dataset, check_filter(dataset, filter))
        drawn = self._draw(dataset, population.n_rows, filter, row_bytes)
        own = _shard_of(len(drawn), self._rank, self._world_size)
        rows, weights = population.positions(drawn.indices[own]), drawn.weights[own]
        if self._weights_as in schema.names:
            raise aliquot.InvalidValueError(f"weights_as={self._weights_as!r} is a column already")

        columns = dataset.schema.names if columns is None else columns
        if kwargs.get("with_row_address"):
            raise aliquot.InvalidValueError("for row addresses, name _rowaddr in columns")
        if with_row_id and "_rowid" not in columns:
            is_dict = isinstance(columns, dict)
            columns = {**columns, "_rowid": "_rowid"} if is_dict else [*columns, "_rowid"]  # type: ignore[dict-item]
        step = max(_TAKE_BYTES // row_bytes // batch_size, 1) * batch_size
        for start in range(0, len(rows), step):
            table = dataset.take(pa.array(rows[start : start + step]), columns)
            if self._weights_as is not None:
                table = table.append_column(self._weights_as, [weights[start : start + step]])
            self.sample_reads, self.sample_bytes = (_host.reads_so_far(dataset) - before).tolist()
            yield from table.combine_chunks().to_batches(batch_size)

    def _draw(
        self, dataset: lance.LanceDataset, n_rows: int, filter: Any, row_bytes: int
    ) -> Sample:
        size = None if self._size is None else min(self._size, n_rows)
        expected = int(self._rate * n_rows) if isinstance(self._rate, float) else size or 0
        read = {role: _column(dataset, name, filter) for role, name in self._named.items()}
        sampler = sampler_for(self._sampler, dataset, expected, row_bytes)
        return aliquot.sample(
            n_rows, size, sampler, self._seed, self._epoch, rate=self._rate, **read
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


def _shard_of(size: int, rank: int, world_size: int) -> Any:
    """Return one worker's places in the sample: a run of neighbours from each part of it."""
    if world_size == 1:
        return slice(None)
    edges = np.linspace(0, size // world_size, _RUNS + 1).astype(np.int64)
    lengths = np.diff(edges)
    return np.arange(edges[-1]) + np.repeat(edges[:-1] * (world_size - 1) + rank * lengths, lengths)


def _schema_of(dataset: lance.LanceDataset, columns: Any) -> pa.Schema:
    try:
        return dataset.scanner(columns=columns).projected_schema
    except (OSError, ValueError) as error:
        raise aliquot.InvalidValueError(f"bad columns: {error}") from error


def _column(dataset: lance.LanceDataset, name: str, filter: Any) -> Any:
    _schema_of(dataset, [name])
    values = values_in(dataset.to_table(columns=[name], filter=filter))
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    if pa.types.is_fixed_size_list(values.type) and not values.null_count:
        return values.flatten().to_numpy(zero_copy_only=False).reshape(-1, values.type.list_size)
    return values.to_numpy(zero_copy_only=False)


def _width(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size * _width(kind.value_type))
    return int(kind.bit_width // 8) if pa.types.is_primitive(kind) else _GUESSED_BYTES
