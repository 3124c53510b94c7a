"""What aliquot does when a host is asked to add a table's new rows to its indexes."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import lance

import aliquot
from aliquot.hosts import Call
from aliquot_lance import _host
from aliquot_lance._build.create_index import ThisMachine, build
from aliquot_lance._build.report import BuildLog
from aliquot_lance._build.support import why_lance_adds
from aliquot_lance._quality.retraining import RESIZE_FACTOR, partition_counts
from aliquot_lance._routing.defaults import defaults_for
from aliquot_lance._tables.column import VectorColumn, open_dataset
from aliquot_lance._tables.index import (
    coverage,
    is_trained,
    lance_appends_wrong_codes,
    vector_indexes,
)
from aliquot_lance._tables.reader import VectorReader
from aliquot_lance._upkeep.retrain import request_to_retrain
from aliquot_lance._upkeep.segments import Addition, plan_addition, write_addition
from aliquot_lance._upkeep.update import reader_for

# The `stacklevel` of the user's line in a method that `Optimization._optimize` calls. The frames
# are that method, `_optimize`, `run`, the route, the patched method, and the user's line.
_STACKLEVEL = 6


@dataclass(frozen=True)
class Optimization:
    """One call of `optimize_indices` or `optimize`."""

    call: Call
    index_names: Collection[str] | None = None
    """The indexes to optimize, or `None` for all."""
    n_segments_to_merge: int | None = None
    """How many of the latest segments to merge with the new rows, or `None` for the small ones."""
    retrain: bool = False
    cancelled: Event = field(default_factory=Event)

    def run(self, dataset: lance.LanceDataset) -> set[str]:
        """Optimize each vector index that aliquot can handle, and return the names of those."""
        indexes = [
            (column, index)
            for column, index in vector_indexes(open_dataset(dataset, None))
            if self.index_names is None or index.name in self.index_names
        ]
        if not indexes:
            self.call.leave_without_error("there is no vector index")
        done = set()
        for column, index in indexes:
            with _host.lances_threads():
                # The commit for an earlier index has moved the dataset to a new version.
                current_column = VectorColumn.find(column.dataset, column.name)
                reason = self._optimize(current_column, index)
            if reason:
                self.call.leave(reason)
            else:
                self.call.take(f"updates the {index.index_type} indexes")
                done.add(index.name)
        return done

    def _optimize(self, column: VectorColumn, index: Any) -> str | None:
        """Bring the index up to date and return `None`, or return why the host must do that."""
        if self.retrain or not is_trained(index):
            return self._retrain(column, index)
        reader = self._reader(column, index)
        with reader.backend.active():
            reason = why_lance_adds(reader, index)
        if reason:
            if not lance_appends_wrong_codes(index):
                return reason
            self._avoid_wrong_codes(column, index)
            return None

        if self.n_segments_to_merge is None and _needs_resizing(column, index):
            refusal = self._retrain(column, index)
            if refusal is None:
                return None
        addition = plan_addition(column, index, self.n_segments_to_merge)
        if addition.rows.fragment_ids:
            self._write(addition, reader)
        return None

    def _avoid_wrong_codes(self, column: VectorColumn, index: Any) -> None:
        """Add new rows by retraining, since Lance encodes them correctly only in a whole build.

        If retraining is refused too, the rows stay out of the index, and searches scan them.
        """
        _, unindexed = coverage(column, index)
        if not unindexed.n_rows:
            return
        refusal = self._retrain(column, index, stacklevel=_STACKLEVEL + 1)
        if refusal:
            message = (
                f"new rows stay out of {index.name!r}, which slows its searches, since Lance would "
                f"give them wrong codes. aliquot cannot add them, and {refusal}"
            )
            warnings.warn(message, aliquot.AliquotWarning, stacklevel=_STACKLEVEL)

    def _retrain(
        self, column: VectorColumn, index: Any, stacklevel: int = _STACKLEVEL
    ) -> str | None:
        """Build the index anew and return `None`, or return why aliquot refuses to."""
        options = defaults_for(self.call, column)
        try:
            request = request_to_retrain(
                column.dataset, column, index, None, options, is_routed=True
            )
            # A build warns from two frames further down: `build` and `BuildLog.warn`.
            build(request, ThisMachine(request), self.cancelled, stacklevel + 2)
        except aliquot.InvalidValueError as refusal:
            return f"it cannot train the index: {refusal}"
        return None

    def _write(self, addition: Addition, reader: VectorReader) -> None:
        seed = self.call.options.get("seed", 0)
        # `BuildLog.warn` is one frame further down. `write_addition` counts its own frame.
        log = BuildLog(self._registry, _STACKLEVEL + 1, self.cancelled)
        with reader.backend.active():
            write_addition(addition, reader, seed, log)

    def _reader(self, column: VectorColumn, index: Any) -> VectorReader:
        defaults = self.call.options
        backend = self._registry.backend(defaults.get("device", "auto"))
        return reader_for(column, index, backend, defaults.get("memory_limit"))

    @property
    def _registry(self) -> aliquot.Registry:
        return self.call.options.get("registry") or aliquot.Registry.default()


def _needs_resizing(column: VectorColumn, index: Any) -> bool:
    """Return whether Lance would now split the partitions, or join them."""
    counts = partition_counts(column, index)
    if counts.suited >= RESIZE_FACTOR * counts.current:
        return True
    has_target_size = bool(index.details.get("target_partition_size"))
    may_shrink = has_target_size and counts.current <= _host.MOST_PARTITIONS
    return may_shrink and counts.current >= RESIZE_FACTOR * counts.suited
